//! Bars on a terminal, and plain lines anywhere else.

use std::{cell::RefCell, collections::BTreeMap, sync::Arc, time::Duration};

use indicatif::{ProgressBar, ProgressStyle};
use jiff::SignedDuration;
use longshore_oci::{Progress, Reference};
use tokio::time::{Instant, sleep};

use crate::output::{bars, size};

const FRAME: Duration = Duration::from_millis(100);
/// So that a log shows a long copy to be alive.
const HEARTBEAT: Duration = Duration::from_secs(30);
const MAX_BARS: usize = 10;

pub(super) struct Display {
    total: ProgressBar,
    active: RefCell<BTreeMap<Reference, Active>>,
}

struct Active {
    progress: Arc<Progress>,
    /// Made once there are bytes to move.
    bar: Option<ProgressBar>,
}

fn bar(length: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("a valid template").progress_chars("=> ");
    bars().add(ProgressBar::new(length).with_style(style))
}

impl Display {
    pub(super) fn new(images: usize) -> Self {
        Self {
            total: bar(images as u64, "[{bar:24}] {pos}/{len} images, {elapsed}"),
            active: RefCell::default(),
        }
    }

    pub(super) async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let done = tokio::select! {
            biased;
            done = work => done,
            never = self.animate() => match never {},
        };
        self.total.finish_and_clear();
        done
    }

    async fn animate(&self) -> std::convert::Infallible {
        let mut beat = Instant::now();
        loop {
            sleep(FRAME).await;
            if !bars().is_hidden() {
                self.draw();
            } else if beat.elapsed() >= HEARTBEAT {
                beat = Instant::now();
                for (image, Active { progress, .. }) in
                    self.active.borrow().iter().filter(|(_, active)| active.progress.expected() > 0)
                {
                    tracing::info!(
                        "{image}: {} of {} so far",
                        size(progress.moved()),
                        size(progress.expected())
                    );
                }
            }
        }
    }

    fn draw(&self) {
        let mut active = self.active.borrow_mut();
        let mut room = MAX_BARS.saturating_sub(active.values().filter(|active| active.bar.is_some()).count());
        for (image, Active { progress, bar: shown }) in active.iter_mut() {
            if shown.is_none() && room > 0 && progress.expected() > 0 {
                *shown = Some(
                    bar(0, "[{bar:24}] {bytes:>10}/{total_bytes:10} {wide_msg}")
                        .with_message(image.to_string()),
                );
                room -= 1;
            }
            if let Some(bar) = shown {
                bar.set_length(progress.expected());
                bar.set_position(progress.moved());
            }
        }
        self.total.tick();
    }

    pub(super) fn start(&self, image: &Reference, progress: &Arc<Progress>) {
        self.active.borrow_mut().insert(image.clone(), Active { progress: progress.clone(), bar: None });
    }

    pub(super) fn pause(&self, image: &Reference, wait: SignedDuration, cause: &str) {
        self.hide(image);
        tracing::info!("{image}: trying again in {} s: {cause}", wait.as_secs());
    }

    pub(super) fn end(&self, image: &Reference, verdict: &str) {
        self.hide(image);
        self.total.inc(1);
        if bars().is_hidden() {
            let (done, all) = (self.total.position(), self.total.length().unwrap_or_default());
            tracing::info!("[{done}/{all}] {image}: {verdict}");
        }
    }

    fn hide(&self, image: &Reference) {
        if let Some(bar) = self.active.borrow_mut().remove(image).and_then(|active| active.bar) {
            bar.finish_and_clear();
            bars().remove(&bar);
        }
    }
}

/// One bar, for work that is not counted in images.
pub(crate) async fn show_bytes<T>(progress: &Progress, work: impl Future<Output = T>) -> T {
    let (shown, mut beat) = (bar(0, "[{bar:24}] {bytes}/{total_bytes}, {elapsed}"), Instant::now());
    let mut work = std::pin::pin!(work);
    loop {
        if let Ok(done) = tokio::time::timeout(FRAME, &mut work).await {
            shown.finish_and_clear();
            return done;
        }
        shown.set_length(progress.expected());
        shown.set_position(progress.moved());
        if bars().is_hidden() && beat.elapsed() >= HEARTBEAT {
            beat = Instant::now();
            tracing::info!("{} of {} so far", size(progress.moved()), size(progress.expected()));
        }
    }
}
