//! ECR's registry under its real names: TLS, logins that expire, IAM, and no chunked uploads.

use std::{collections::BTreeMap, sync::Mutex};

use axum::{Router, extract::Request, response::Response};
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use serde_json::json;

use super::{
    gateway::{Answer, forward, header},
    iam, sandbox,
};
use crate::tls;

/// Each token's role, and the second at which it expires.
static TOKENS: Mutex<BTreeMap<String, (String, i64)>> = Mutex::new(BTreeMap::new());

/// A role whose name ends in `-brief` gets a token for twelve seconds, not hours.
pub(super) fn issue(role: &str) -> Answer {
    let token = STANDARD.encode(format!("AWS:{}", fastrand::u128(..)));
    let expires = Timestamp::now().as_second() + if role.ends_with("-brief") { 12 } else { 12 * 3600 };
    TOKENS.lock().unwrap().insert(token.clone(), (role.into(), expires));
    (200, json!({"authorizationData": [{"authorizationToken": token, "expiresAt": expires}]}))
}

pub(super) fn start() {
    tls::serve(
        "127.0.0.1:443",
        &sandbox().join("ecr.pem"),
        &sandbox().join("ecr.key"),
        Router::new().fallback(serve),
    );
}

async fn serve(request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else { return Response::default() };
    let refuse = |status| {
        Response::builder()
            .status(status)
            .header("www-authenticate", "Basic realm=\"ecr\"")
            .body("".into())
            .unwrap()
    };
    // Nodes and the tests' own tools have logins of their own on AWS.
    if header(&head, "user-agent").starts_with("longshore") {
        let token =
            TOKENS.lock().unwrap().get(header(&head, "authorization").trim_start_matches("Basic ")).cloned();
        let Some((role, _)) = token.filter(|(_, expires)| Timestamp::now().as_second() < *expires) else {
            return refuse(401);
        };
        let split = |part| Some((head.uri.path()[4..].rsplit_once(part)?.0, part));
        let (repository, part) =
            ["/blobs/", "/manifests/", "/referrers/"].into_iter().find_map(split).unwrap_or_default();
        let actions: &[&str] = match (head.method.as_str(), part) {
            ("PATCH", _) => return refuse(400),
            ("POST", _) => &["InitiateLayerUpload"],
            ("PUT", "/blobs/") => &["UploadLayerPart", "CompleteLayerUpload"],
            ("PUT", _) => &["PutImage"],
            ("HEAD", "/blobs/") => &["BatchCheckLayerAvailability"],
            (_, "/blobs/") => &["GetDownloadUrlForLayer"],
            _ => &["BatchGetImage"],
        };
        let resource = iam::arn("ecr", &format!("repository/{repository}"));
        if !actions.iter().all(|action| iam::require(&role, &format!("ecr:{action}"), &resource)) {
            return refuse(403);
        }
    }
    head.headers.remove("authorization");
    forward(head, body).await
}
