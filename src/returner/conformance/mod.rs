//! One suite for every store: plain functions that take an empty [`Returner`], and the records that tests are made of.

pub mod cases;
mod checks;
pub mod large_values;
mod model;
pub mod random;
mod records;
pub mod runs;

pub use self::{
    checks::eventually,
    records::{answer, end, event, jid, load, minute, whole_job},
};

/// Makes a test of each function of the suite. `$open` gives an empty store, and what must outlive it.
macro_rules! conformance_suite {
    ($open:expr) => {
        $crate::returner::conformance::conformance_suite!($open;
            random::any_history_reads_back_as_the_model_says,
            cases::a_late_return_corrects_a_finished_job,
            cases::one_of_many_wins_a_passed_jid,
            cases::writers_of_the_same_records_count_each_once,
            cases::odd_values_and_names_come_back_as_they_went_in,
            cases::integers_of_any_size_come_back_exactly,
            cases::a_return_of_ten_mebibytes_is_stored_whole,
            cases::a_job_of_many_large_returns_is_read_whole_by_several_at_once,
            cases::a_job_on_ten_thousand_minions_is_stored_and_removed,
            large_values::state_runs_of_any_shape_read_back_in_any_order_and_after_repeats,
            large_values::removing_a_job_leaves_whole_those_that_repeat_it,
            cases::cleaning_goes_in_steps_and_spares_a_running_job
        );
    };
    ($open:expr; $($module:ident::$case:ident),*) => {$(
        #[tokio::test]
        async fn $case() {
            let (store, _kept) = $open.await;
            $crate::returner::conformance::$module::$case(&*store).await;
        }
    )*};
}
pub(super) use conformance_suite;
