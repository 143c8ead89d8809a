use longshore_functions::worker::{self, Job};

#[tokio::main]
async fn main() -> Result<(), lambda_runtime::Error> {
    worker::main(Job::Export).await
}
