//! Gives a stack a new template, or tells what that would do.

use serde_json::{Value, json};

use super::{
    attributes::{self, Secrets},
    definition::Definition,
    error::StackError,
    lifecycle::{Lifecycle, Plan},
    prepare::Preparer,
    service::Stacks,
    stack::{Stack, Summary},
    store,
    template::{Request, Template},
    verdict::read_returns,
};
use crate::{audit, identity::Principal, jobs::JobError, model::Timestamp, salt::secrets, tasks::Offload};

static PREPARING: Offload = Offload::new(2);

/// An update that has not been stored.
struct Prepared {
    /// The version of the stack that it was made from.
    version: i64,
    lifecycle: Lifecycle,
    request: Request,
}

impl Stacks {
    /// What an update would do to each resource. Nothing runs.
    pub async fn preview(
        &self,
        caller: &Principal,
        found: Summary,
        request: Request,
    ) -> Result<Vec<(String, Plan)>, StackError> {
        let Prepared { lifecycle, request, .. } = self.prepare(caller, found, request).await?;
        let stacks = self.clone();
        let preview = move || {
            let template = &request.template;
            lifecycle
                .preview(|index| template.reads(index), &mut Preparer { shared: &stacks, template: Some(template) })
        };
        Ok(PREPARING.run(preview).await)
    }

    pub async fn update(&self, caller: &Principal, found: Summary, request: Request) -> Result<Stack, StackError> {
        let caller = &self.on_master_of(&found, caller)?;
        self.check_has_replica(caller.master())?;
        let name = found.name.clone();
        let id = found.created_at;
        let Prepared { version, lifecycle, request } = self.prepare(caller, found, request).await?;
        let Request { template, source, .. } = request;
        let delegation = self.identity.delegations.delegate(caller).await?;
        let definition = Definition::new(&self.keyring, delegation, &source, Some(&template.secrets));

        let mut transaction = self.db.begin().await?;
        let changed = || StackError::Conflict(format!("stack {name} changed while this update was being checked"));
        let locked = store::lock(&mut transaction, id).await?;
        let summary = locked.map(|stack| stack.summary).filter(|now| now.version == version).ok_or_else(changed)?;
        let mut stack = Stack { summary: Summary { parameters: template.shown_parameters(), ..summary }, lifecycle };
        store::revise(&mut transaction, &stack, &definition).await?;
        let write = stack.next_write(self.jobs.replica().clock()).ok_or_else(changed)?;
        store::append(&mut transaction, &stack.summary, &write).await?;
        self.commit_and_drive(transaction, &stack.summary, Some(caller.master()), Some(template)).await?;
        audit::act(caller, "update stack", &name);
        Ok(stack)
    }

    async fn prepare(&self, caller: &Principal, found: Summary, mut request: Request) -> Result<Prepared, StackError> {
        let caller = &self.on_master_of(&found, caller)?;
        let name = found.name.clone();
        // A template runs as the stack's owner, and can read each hidden value that its resources hold.
        if !found.is_owned_by(caller) {
            let why = format!("stack {name} is {}'s, and only its owner may update it", found.owner.user);
            audit::denial(caller, &format!("update stack {name}"), &why);
            return Err(StackError::Forbidden(why));
        } else if request.name.as_ref().is_some_and(|given| *given != name) {
            request.faults.add("name", "is not that of the stack in the path");
        }
        let request = self.check(caller, request).await?;
        let Stack { summary, lifecycle } = self.read(found).await?;
        if !lifecycle.takes_update() {
            return Err(StackError::Conflict(format!(
                "stack {name} is {}, so it takes no update",
                summary.head.status
            )));
        }
        let unreadable =
            || StackError::Conflict("the stack's template was encrypted with another --secret-file".into());
        let present = self.request_of(&summary).await?.ok_or_else(unreadable)?.template;
        let stacks = self.clone();
        let prepare = move || {
            let preparer = Preparer { shared: &stacks, template: Some(&present) };
            let next =
                lifecycle.updated(&request.template.graph, |index| preparer.keep(index, &lifecycle), Timestamp::now());
            (next, request, present)
        };
        let (mut lifecycle, mut request, present) = PREPARING.run(prepare).await;
        self.supply_attributes(caller, &mut lifecycle, &request.template).await?;
        let stacks = self.clone();
        let finish = move || {
            request.template.hide(stacks.still_held(present.secrets, &lifecycle));
            let template = &request.template;
            let mut preparer = Preparer { shared: &stacks, template: Some(template) };
            lifecycle.renew_waits(|index| template.reads(index), &mut preparer);
            Prepared { version: summary.version, lifecycle, request }
        };
        Ok(PREPARING.run(finish).await)
    }

    /// A resource's returns were kept only if its template read them. The new template gets the others from their jobs.
    async fn supply_attributes(
        &self,
        owner: &Principal,
        stack: &mut Lifecycle,
        template: &Template,
    ) -> Result<(), JobError> {
        for &index in &template.all_read {
            let resource = &stack.resources()[index];
            let lacks_them = resource.status.is_made() && resource.attributes.is_none();
            let Some(jid) = resource.jid.as_ref().filter(|_| lacks_them) else { continue };
            let job = match self.jobs.history.watch(owner, jid).await {
                Err(JobError::NotFound(_)) => continue,
                other => other?.peek(),
            };
            let returns = read_returns(&self.jobs, &job, None, true).await?;
            let secrets = match secrets::are_in(&job) {
                true => Secrets::All,
                false => Secrets::Repeated(self.jobs.history.hidden_values(&job)),
            };
            stack.supply_attributes(index, attributes::encrypt(&self.keyring, &returns.attributes.into(), secrets));
        }
        Ok(())
    }

    /// Those of the secrets that a resource's attributes or its kept delete have in them.
    fn still_held(&self, secrets: Vec<String>, stack: &Lifecycle) -> Vec<String> {
        let mut left = secrets;
        let mut held = Vec::new();
        let preparer = Preparer { shared: self, template: None };
        for resource in stack.resources() {
            if left.is_empty() {
                break;
            }
            let attributes = attributes::decrypt(&self.keyring, resource.attributes.clone().map(|text| (0, text)));
            let delete =
                resource.earlier.as_ref().and_then(|earlier| preparer.kept_delete(earlier)).unwrap_or_default();
            let text = format!("{} {}", json!(attributes.values.get(&0)), String::from_utf8_lossy(&delete));
            let is_in_text = |secret: &mut String| {
                let quoted = Value::from(secret.trim()).to_string();
                text.contains(&quoted[1..quoted.len() - 1])
            };
            held.extend(left.extract_if(.., is_in_text));
        }
        held
    }
}
