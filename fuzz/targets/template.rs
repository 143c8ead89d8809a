//! A Blueprint's templates and `serve`'s ranges. They are private to the binary, so they are built in here.
#![no_main]

#[path = "../../scheduler/src/controllers/blueprints/expand.rs"]
mod expand;
#[path = "../../scheduler/src/commands/serve/range.rs"]
mod range;

libfuzzer_sys::fuzz_target!(|text: &str| {
    assert!(range::parse(text, 1000).is_none_or(|range| range.end <= 1000));
    let (placeholder, template) = text.split_once('\n').unwrap_or(("${name}", text));
    let spec = serde_json::json!({"a": template, "b": {"c": [1]}});
    let scope = expand::Scope { placeholder, name: "n", namespace: "s", spec: &spec };
    assert_eq!(scope.text("${spec.a}", Some("p")).as_deref(), Ok(template));
    scope.text(template, Some("p")).ok();
    serde_json::from_str(template).map(|map| scope.map(&map, "")).ok();
});
