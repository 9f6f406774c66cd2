//! Refuses a slot whose trials would not compare with those of the others, or would share their card.

use anyhow::Result;

use super::state::SlotState;
use crate::error::bad_input;
use crate::machine::{Machine, Share};
use crate::protocol::trial::Device;
use crate::runner::Survey;
use crate::space::{Config, knob};

/// What the first survey found, which every other slot must match.
pub struct Reference {
    name: String,
    hardware: String,
    current: Config,
}

/// Checks a slot's survey against the first, and adds the slot's machine. Slurm's slots have no `share`.
pub fn check_survey(
    slot: &SlotState,
    survey: Survey,
    share: Option<Share>,
    reference: &mut Option<Reference>,
) -> Result<Survey> {
    let machine = slot.info.as_ref().map(|info| info.machine.clone()).unwrap_or_default();
    let (name, own) = (slot.name(), hardware(&survey, &machine, share.is_none()));
    let first = reference.get_or_insert_with(|| Reference {
        name: name.clone(),
        hardware: own.clone(),
        current: survey.current.clone(),
    });
    if own != first.hardware {
        let fix =
            if share.is_none() { "Ask for one kind, as with --constraint" } else { "List like devices" };
        return Err(bad_input!(
            "{} has {}, but {name} has {own}, so their trials would not compare. {fix}",
            first.name,
            first.hardware
        ));
    }
    // What a script sets by itself is not injected, so it has to be the same everywhere.
    let by_script =
        survey.current.iter().filter(|(knob, _)| survey.baseline.is_some() && *knob != knob::THREADS);
    let mut pairs = by_script.filter_map(|(knob, own)| Some((knob, own, first.current.get(knob)?)));
    if let Some((knob, own, theirs)) = pairs.find(|(_, own, theirs)| own != theirs) {
        return Err(bad_input!(
            "the script sets {knob}={theirs} in {} and {own} in {name}, so their trials would not compare. Give {knob} \
             under [baseline], or use one device",
            first.name
        ));
    }
    if share.is_some() && survey.baseline.as_ref().is_some_and(|outcome| outcome.rank_count() > 1) {
        return Err(bad_input!(
            "the script trains on several ranks, and a slot has one device; leave --devices out"
        ));
    }
    let baseline = survey.baseline.map(|outcome| slot.label(outcome));
    Ok(Survey { machine: Some(Machine { share, ..machine }), baseline, ..survey })
}

/// Gives the UUID of the card that `slots[index]` trains on. Fails if another slot has the same.
pub fn claim_card(slots: &[SlotState], index: usize, device: &Device) -> Result<Option<String>> {
    // The slot with all the cores runs alone. Slices of a card (MIG) may all report the card's UUID.
    let exempt =
        slots[index].number.is_none() || device.name.as_ref().is_some_and(|name| name.contains("MIG"));
    let Some(uuid) = device.uuid.as_ref().filter(|_| !exempt) else { return Ok(None) };
    match slots.iter().find(|slot| slot.card.as_ref() == Some(uuid)) {
        Some(other) => Err(bad_input!(
            "{} and {} train on the same card, so each would slow the other's trials. If the script or its launcher \
             sets CUDA_VISIBLE_DEVICES itself, remove that line. Under Slurm, give each slot a card with `gpus`",
            other.name(),
            slots[index].name()
        )),
        None => Ok(Some(uuid.clone())),
    }
}

fn hardware(survey: &Survey, machine: &Machine, with_cores: bool) -> String {
    let device = &survey.device;
    let cores = if with_cores { format!("{} cores of ", machine.cores) } else { String::new() };
    format!(
        "{} with {cores}{} and torch {}",
        device.name.as_deref().unwrap_or("no GPU"),
        machine.cpu.as_deref().unwrap_or("its CPU"),
        device.torch_version.as_deref().unwrap_or("of any version")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_slots_never_train_on_one_card() {
        let mut slots =
            [Some(0), Some(1), None].map(|number| SlotState::new(number, &"auto".into(), Vec::new()));
        let card = |uuid: &str| Device { uuid: Some(uuid.to_owned()), ..Device::default() };
        slots[0].card = claim_card(&slots, 0, &card("aa")).unwrap();
        let refusal = claim_card(&slots, 1, &card("aa")).unwrap_err().to_string();
        assert!(refusal.starts_with("slot 0 and slot 1 train on the same card"), "{refusal}");
        assert!(claim_card(&slots, 1, &card("bb")).is_ok() && claim_card(&slots, 2, &card("aa")).is_ok());
    }
}
