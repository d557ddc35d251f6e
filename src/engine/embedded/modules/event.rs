use crate::{
    engine::embedded::{
        function::{Failure, Function, Outcome, ok},
        minion::{Minion, Table},
    },
    salt::python::Arguments,
};

pub static TABLE: Table = &[Function {
    name: "event.send",
    signature: "tag data? preload? with_env? with_grains? with_pillar? with_env_opts? **",
    doc: "Fire an event under `tag`, with the map `data` and any other keywords.",
    run: |minion, arguments| Box::pin(send(minion, arguments)),
}];

async fn send(minion: &Minion, arguments: Arguments) -> Outcome {
    let left_out = ["preload", "with_env", "with_pillar", "with_env_opts"];
    if let Some(option) = left_out.into_iter().find(|option| arguments.flag(option, false)) {
        return Err(Failure::not_offered(option));
    }
    let tag = arguments.text("tag").unwrap_or_default();
    let mut data = minion.with_load(arguments.keywords.clone());
    if arguments.flag("with_grains", false) {
        let mut grains = minion.grains();
        if let (Some(all), Some(wanted)) =
            (grains.as_object_mut(), arguments.get("with_grains").and_then(|v| v.as_array()))
        {
            all.retain(|name, _| wanted.iter().any(|wanted| wanted == name));
        }
        data.insert("grains".into(), grains);
    }
    data.extend(arguments.get("data").and_then(|data| data.as_object()).cloned().unwrap_or_default());
    minion.send_event(&tag, data.into()).await;
    ok(true)
}
