//! Seeded state runs: as Salt gives them, and in every odd shape that a minion could send.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::{jid, minute};
use crate::{
    model::{Event, Json, MasterName, Return},
    returner::Record,
};

pub struct Runs {
    rng: Rng,
}

impl Runs {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed) }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    pub fn minion(&mut self) -> &'static str {
        self.pick(&["web1.example.com", "db", "true", "0000", "\"},\"", "héllo", "a\0bcd", "u0001"])
    }

    /// Nothing changes in it. Every tenth state names its minion.
    pub fn usual_run(&mut self, minion: &str, states: usize) -> Json {
        Json::from(&Value::Object(self.states(minion, states)))
    }

    fn states(&mut self, minion: &str, count: usize) -> Map<String, Value> {
        // Some runs pass midnight.
        let mut clock = self.pick(&[0, 40_000_000_000, 86_399_900_000u64]);
        let state = |number: usize| {
            let name = format!("/etc/{}/{number}.conf", if number.is_multiple_of(10) { minion } else { "app" });
            let duration = self.rng.u64(..50_000);
            let seconds = clock / 1_000_000 % 86_400;
            let start =
                format!("{:02}:{:02}:{:02}.{:06}", seconds / 3600, seconds / 60 % 60, seconds % 60, clock % 1_000_000);
            clock += duration + self.rng.u64(30..300);
            let state = json!({"changes": {}, "comment": format!("File {name} is in the correct state"), "name": name,
                "result": true, "__sls__": "app", "__run_num__": number, "start_time": start,
                "duration": duration as f64 / 1000.0, "__id__": format!("conf{number}")});
            (format!("file_|-conf{number}_|-{name}_|-managed"), state)
        };
        (0..count).map(state).collect()
    }

    pub fn odd_value(&mut self, minion: &str) -> Json {
        let count = self.pick(&[0, 1, 3, 12, 12, 40]);
        let mut states = self.states(minion, count);
        for state in states.values_mut() {
            while self.rng.u8(..4) == 0 {
                self.spoil(state);
            }
        }
        if self.rng.bool() {
            let mut shuffled = Vec::from_iter(states);
            self.rng.shuffle(&mut shuffled);
            states = shuffled.into_iter().collect();
        }
        let run = Value::Object(states);
        let text = match self.rng.u8(..14) {
            0 => format!("{run:#}"),
            1 => run.to_string().replace("},\"", "}, \""),
            2 => json!({"state.apply": run, "test.ping": true}).to_string(),
            3 => json!(run.to_string()).to_string(),
            4 => run.to_string().replacen("{\"changes\"", "{\"big\":123456789012345678901234567890,\"changes\"", 1),
            5 => run.to_string().replacen('{', "{\"no_|-state\":[true],", usize::from(count > 0)),
            _ => run.to_string(),
        };
        Json::from_text(text).unwrap()
    }

    fn spoil(&mut self, state: &mut Value) {
        let (field, values) = self.pick(&[
            ("duration", json!([0.0, 12, "1.2 ms", -1.5, 1e-7, 0.0005, 999_999_999.999, 1e16, null, 86_400_000.5])),
            ("start_time", json!(["04:08:56", "24:00:00.000000", "00:00:00.000000", "23:59:59.999999", "4:8", 7, null])),
            ("__run_num__", json!([0, 4_294_967_295u32, 4_294_967_296u64, -1, 1.5, "3", null])),
            ("result", json!([false, null, "True"])),
            ("changes", json!([{"diff": "-a\n+b"}, {"pid": 7, "stdout": "}"}, {"ret": {"start_time": "04:08:56.000001"}}, [], null])),
            ("comment", json!(["\0\u{1}\u{2}\u{3}\u{4}", "\u{1}\u{4}", "\\u0000", ["a", "b"], "é}"])),
            ("warnings", json!([["old"]])),
        ]);
        if self.rng.u8(..8) == 0 && field != "result" {
            state.as_object_mut().unwrap().shift_remove(field);
        } else {
            state[field] = self.pick(values.as_array().unwrap());
        }
    }
}

/// A return's event and the return, as the tracker makes them.
pub fn returned(number: u64, minion: &str, value: &Json) -> [Record; 2] {
    let data = format!(r#"{{"id":{},"return":{},"retcode":0}}"#, json!(minion), value.text());
    let tag = format!("salt/job/{}/ret/{minion}", jid(number));
    let event =
        Event::new(minute(1), tag, Json::from_text(data).unwrap(), Some(jid(number)), None, MasterName::unknown());
    let Record::Return(plain) = super::answer(number, minion, Value::Null) else { unreachable!() };
    [Record::Event(Arc::new(event)), Record::Return(Arc::new(Return { value: value.clone(), ..Return::clone(&plain) }))]
}
