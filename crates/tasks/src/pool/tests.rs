use jiff::Timestamp;
use serde_json::json;

use super::*;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn task() -> Task {
    let work = json!({"kind": "replicate", "source": "nginx", "to": "m.io", "signatures": true});
    serde_json::from_value(
        json!({"version": 1, "id": "a/1", "attempt": 1, "deadline": at(3600), "work": work}),
    )
    .unwrap()
}

fn board() -> Board {
    let mut board = Board::default();
    board.offer(task());
    board
}

fn report(runner: &str, process: &str) -> Report {
    Report { room: 1, holding: vec![(&task()).into()], ..Report::new(runner.into(), process.into()) }
}

#[test]
fn a_lease_lasts_while_it_is_renewed_and_then_goes_to_another() {
    let (mut board, first, second) = (board(), report("a", "1"), report("b", "2"));
    assert_eq!(board.lease(&first, at(0)), [task()]);
    board.renew(&first, at(10));
    assert_eq!((board.tick(at(20)), board.lease(&second, at(20))), (vec![], vec![]));
    assert_eq!((board.tick(at(22)), board.lease(&second, at(22))), (vec![], vec![task()]));
    assert_eq!(board.renew(&first, at(23)), first.holding);
}

#[test]
fn only_the_process_that_holds_a_lease_ends_it() {
    let (mut board, holder, done) = (board(), report("a", "1"), task().complete(None, None));
    assert!(!board.complete(&holder, &done));
    board.lease(&holder, at(0));
    assert_eq!(
        [report("a", "2"), report("b", "1"), holder].map(|from| board.complete(&from, &done)),
        [false, false, true]
    );
    assert_eq!(board.load().leased, 0);
}

#[test]
fn a_new_leader_leaves_a_task_with_its_runner_even_if_that_is_draining() {
    let (mut board, holder) = (board(), report("a", "1"));
    board.draining.insert("a".into());
    assert_eq!(board.lease(&holder, at(0)), []);
    assert_eq!((board.renew(&holder, at(0)), board.lease(&report("b", "2"), at(0))), (vec![], vec![]));
    assert!(board.complete(&holder, &task().complete(None, None)));
}

#[test]
fn a_task_that_is_offered_late_goes_to_the_runner_that_has_it() {
    let mut board = Board::default();
    board.renew(&report("a", "1"), at(0));
    assert_eq!(board.load().runners["a"].tasks, 1);
    board.offer(task());
    assert_eq!(board.lease(&report("b", "2"), at(1)), []);
}

#[test]
fn a_task_that_kills_its_runners_fails() {
    let mut board = board();
    let failures = [0, 20, 40].map(|second| {
        board.lease(&report("a", "1"), at(second));
        board.tick(at(second + 19)).len()
    });
    assert_eq!((failures, board.load().waiting), ([0, 0, 1], 0));
}
