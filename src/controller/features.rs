//! Raising the cluster's level, and what has to wait for that.

use super::{Command, Decision, Forwarded, Rejection, VoterChange};
use crate::metadata::{Image, Record};
use crate::types::codec::stored_fields;
use crate::types::{ErrorCode, Level};

#[derive(Clone, Copy, Debug)]
pub struct Finalize {
    pub level: Level,
    pub validate_only: bool,
}
stored_fields!(Finalize { level, validate_only });

impl Finalize {
    pub fn refused(self, why: &str) -> Rejection {
        Rejection::of_feature(Level::FEATURE, self.level.number(), why)
    }
}

impl Rejection {
    /// In Kafka's words.
    pub fn of_feature(name: &str, level: i16, why: &str) -> Self {
        Self::new(ErrorCode::InvalidUpdateVersion, format!("Invalid update version {level} for feature {name}. {why}"))
    }

    pub(super) fn not_finalized(needed: Level) -> Self {
        let way_out = "Once every node runs a release that supports it, finalize it: bobbin feature upgrade";
        Self::new(ErrorCode::UnsupportedVersion, format!("This needs {needed}. {way_out}"))
    }
}

impl Command {
    /// The level that brought it. Nodes of an earlier one could read neither the command nor its records.
    fn level(&self) -> Level {
        match self {
            Self::Register(_)
            | Self::Unfence { .. }
            | Self::Retire(_)
            | Self::Fence { .. }
            | Self::ReplicasLost { .. }
            | Self::ReplicasHalted { .. }
            | Self::AlterIsr { .. }
            | Self::ElectPreferred(_)
            | Self::AskUnclean(_)
            | Self::ElectUnclean(_)
            | Self::CreateTopic(_)
            | Self::CreateInternalTopic(_)
            | Self::AddPartitions(_)
            | Self::ConfigureTopic(_)
            | Self::ConfigureGroup(_)
            | Self::DeleteTopic(_)
            | Self::TakeProducerIds
            | Self::DescribeQuorum
            | Self::Reassign { .. }
            | Self::DirectoriesLost { .. }
            | Self::Unregister(_)
            | Self::ConfigureBroker(_)
            | Self::SetQuotas(_)
            | Self::ElectChosen { .. }
            | Self::ChangeVoters(_)
            | Self::SetController(..)
            | Self::SetCredential(_)
            | Self::SeedUsers(_)
            | Self::AddAcls(_)
            | Self::RemoveAcls(_)
            | Self::ReplicasUnsynced { .. }
            | Self::ElectLongest(_) => Level::Three,
            Self::DirectoryGenerations { .. }
            | Self::ReplicasRestored { .. }
            | Self::LogMismatches { .. }
            | Self::PublishCommonSettings { .. }
            | Self::Cordon { .. }
            | Self::ReplicasRepaired { .. }
            | Self::OfferDecoyKey(_) => Level::Four,
            Self::Forwarded(forwarded) => forwarded.command.level(),
            Self::Finalize(finalize) => finalize.level,
        }
    }

    pub fn check_level(&self, finalized: Level) -> Result<(), Rejection> {
        match self {
            Self::Forwarded(forwarded) => forwarded.command.check_level(finalized),
            Self::Finalize(_) => Ok(()),
            _ if self.level() > finalized => Err(Rejection::not_finalized(self.level())),
            _ => Ok(()),
        }
    }

    /// As it can be sent over a link whose ends have agreed on `spoken`.
    pub fn spoken_at(self, spoken: Level) -> Result<Self, Rejection> {
        match self {
            Self::Forwarded(forwarded) if forwarded.command.level() > spoken => forwarded.command.spoken_at(spoken),
            Self::Forwarded(forwarded) if matches!(*forwarded.command, Self::ChangeVoters(_)) => {
                let command = Box::new(forwarded.command.spoken_at(spoken)?);
                Ok(Self::Forwarded(Forwarded { command, ..forwarded }))
            }
            Self::ChangeVoters(VoterChange::AddAt(node, ..)) if spoken < Level::Four => {
                Self::ChangeVoters(VoterChange::Add(node)).spoken_at(spoken)
            }
            Self::Finalize(finalize) if finalize.level > spoken => {
                Err(finalize.refused(&format!("This broker or the active controller supports only up to {spoken}.")))
            }
            command => command.check_level(spoken).map(|()| command),
        }
    }
}

/// The active controller has checked that every node supports it.
pub fn finalize(image: &Image, request: Finalize) -> Result<Decision, Rejection> {
    if request.level < image.level {
        return Err(request.refused(&format!("{} is finalized, and its formats cannot be taken back.", image.level)));
    }
    let is_raised = request.level > image.level && !request.validate_only;
    Ok(Decision::done(is_raised.then_some(Record::LevelFinalized { level: request.level })))
}
