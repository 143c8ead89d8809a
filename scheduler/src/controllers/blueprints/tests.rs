use kube::api::{ApiResource, GroupVersionKind};
use proptest::prelude::*;
use serde_json::{Value, from_value, json};

use super::{expand::Scope, render::Stamp};

const PASSWORD: &str = "abcdefghij0123456789";

fn with<T>(mut blueprint: Value, name: &str, spec: Value, look: impl FnOnce(Stamp<'_>) -> T) -> T {
    blueprint["resource"] = json!({"group": "a.io", "version": "v1", "plural": "things"});
    let blueprint = &from_value(json!({"metadata": {"name": "b"}, "spec": blueprint})).unwrap();
    let object = &from_value(json!({"metadata": {"name": name, "uid": "u"}, "spec": spec})).unwrap();
    let kind = &ApiResource::from_gvk(&GroupVersionKind::gvk("a.io", "v1", "Thing"));
    look(Stamp { blueprint, kind, object, home: ("home", "longshore") })
}

fn scope<'a>(placeholder: &'a str, spec: &'a Value) -> Scope<'a> {
    Scope { placeholder, name: "123", namespace: "ns", spec }
}

#[test]
fn only_our_own_words_are_replaced() {
    let spec = json!({"a": {"b-c": [7]}, "on": true});
    for (placeholder, text, expected) in [
        ("${name}", "é${name}.${namespace}:${spec.a.b-c.0} ${spec.on}", "é123.ns:7 true"),
        (
            "${name}",
            "${HOME} ${spec.a:-x} ${spec.} ${spec.a $name %s",
            "${HOME} ${spec.a:-x} ${spec.} ${spec.a $name %s",
        ),
        ("foobar", "foobar-0 ${name}", "123-0 ${name}"),
    ] {
        assert_eq!(scope(placeholder, &spec).text(text, None).unwrap(), expected);
    }
    assert_eq!(scope("x", &spec).text("%s 100%% %%s %d", Some("p")).unwrap(), "p 100% %s %d");
    assert!(scope("x", &spec).text("${spec.a.z}", None).unwrap_err().contains("spec.a.z"));
}

#[test]
fn a_field_keeps_its_type_only_where_that_is_not_text() {
    let (spec, port) = (json!({"port": 80}), "${spec.port}");
    let manifest = json!({"port": port, "targetPort": "${name}", "args": [port], "env": [{"value": port}], "data": {"${name}": port}});
    let expanded = scope("${name}", &spec).map(manifest.as_object().unwrap(), "").unwrap();
    assert_eq!(
        expanded,
        json!({"port": 80, "targetPort": "123", "args": ["80"], "env": [{"value": "80"}], "data": {"123": "80"}})
    );
}

proptest! {
    #[test]
    fn what_an_object_says_is_never_expanded(value in r"(\$\{name\}|\$\{spec\.x\}|%s|%%|\PC){0,8}") {
        let spec = json!({"x": value});
        prop_assert_eq!(scope("${name}", &spec).text("<${spec.x}>", Some(PASSWORD)).unwrap(), format!("<{value}>"));
    }
}

#[test]
fn a_password_is_read_back_from_its_secret_and_is_no_part_of_the_revision() {
    let secret = json!({"secret": {"structure": [{"key": "user", "value": "${name}"}, {"key": "url", "value": "redis://é:%s@${name}"}]}});
    with(secret, "a", json!({}), |stamp| {
        let [first, second] = [PASSWORD, "other"].map(|password| stamp.children(password).unwrap().remove(0));
        assert_eq!(
            [&first, &second].map(|secret| stamp.password_in(&secret["data"])),
            [Some(PASSWORD.into()), None]
        );
        assert_eq!(first["metadata"], second["metadata"]);
    });
}

#[test]
fn a_child_cannot_be_another_kind_or_elsewhere_or_the_schedulers_own() {
    let named = json!({"metadata": {"name": "${name}"}, "spec": {}});
    for (manifests, name, replicas, cause) in [
        (json!([{"kind": "Job", "metadata": {"name": "a"}}]), "a", json!(1), "\"Job\""),
        (json!([{"metadata": {"name": "a", "namespace": "kube-system"}}]), "a", json!(1), "kube-system"),
        (json!([{"metadata": 1}]), "a", json!(1), "no metadata.name"),
        (json!([named, named]), "a", json!(1), "two of"),
        (json!([named]), "longshore", json!(1), "scheduler's own"),
        (json!([named]), "a", json!("2"), "whole number"),
    ] {
        let error = with(json!({"deployments": manifests}), name, json!({"replicas": replicas}), |stamp| {
            stamp.children("").unwrap_err()
        });
        assert!(error.contains(cause), "{error}");
    }
}
