use super::*;
use crate::{
    model::{Abridged, Json},
    returner::conformance::runs::Runs,
};

/// Gives each piece an id, as the tables would.
fn stored(packed: Packed) -> (StoredValue, Pieces) {
    let mut pieces = Pieces::default();
    let layout = packed.layout.map(|layout| {
        let all = indexmap::IndexMap::<_, _>::from_iter(layout.pieces());
        for (id, (digest, text)) in (1..).zip(&all) {
            pieces.insert(id, Piece { digest: *digest, text: (*text).to_owned() }.into());
        }
        let ranges = layout.ranges(|digest| Some(all.get_index_of(digest)? as i64 + 1)).unwrap();
        (layout.digest, serde_json::from_str(&serde_json::to_string(&ranges).unwrap()).unwrap())
    });
    (StoredValue { layout, times: packed.times, host: packed.host, own: packed.own }, pieces)
}

#[test]
fn a_value_of_any_shape_comes_back_byte_for_byte_and_is_abridged_as_in_memory() {
    let mut runs = Runs::new(24);
    let mut with_times = 0;
    for _ in 0..600 {
        let minion = runs.minion();
        let value = runs.odd_value(minion);
        let Some(packed) = Packed::of(&value, minion) else { continue };
        let is_run = packed.times.is_some();
        let (stored, pieces) = stored(packed);
        assert_eq!(stored.unpack(&pieces, false).unwrap().value.text(), value.text());
        if is_run {
            with_times += 1;
            assert_eq!(stored.unpack(&pieces, true).unwrap(), Abridged::of(&value));
        }
    }
    assert!(with_times > 150, "{with_times}");
}

#[test]
fn runs_that_differ_only_in_their_times_and_their_host_have_one_layout() {
    let mut runs = Runs::new(1);
    let [one, other] = ["web1.example.com", "web2.example.com"]
        .map(|minion| Packed::of(&runs.usual_run(minion, 300), minion).unwrap());
    assert_ne!(one.digest, other.digest);
    assert_eq!(one.layout.unwrap().digest, other.layout.unwrap().digest);
    let times = one.times.unwrap();
    assert!(times.hex.len() / 2 + times.header.len() < 1_300 && one.own.is_none());
}

#[test]
fn a_piece_that_is_not_the_layouts_own_is_noticed() {
    let (stored, mut pieces) = stored(Packed::of(&Runs::new(1).usual_run("web1", 30), "web1").unwrap());
    pieces.insert(1, pieces[&2].clone());
    assert_eq!(stored.unpack(&pieces, false), None);
}

#[test]
fn an_event_keeps_all_that_stands_around_its_return() {
    let value = Json::from_text("[1,\"\\u0000\"]".into()).unwrap();
    let text = r#"{"a":"\"return\":\u0001\u0004","b":{"return":[1]},"return":[1,"\u0000"],"c":"\u0001\u0004"}"#;
    let data = Json::from_text(text.into()).unwrap();
    assert_eq!(return_in(&data).unwrap().text(), value.text());
    let hollow = hollow_event(&data, &value).unwrap();
    assert!(!hollow.contains("[1,"));
    assert_eq!(fill_event(&hollow, &value).unwrap().text(), text);
}
