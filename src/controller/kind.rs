//! The kinds of object that the controller reads.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Cluster,
    Machine,
    MachinePool,
    AzureMachine,
    AzureMachinePool,
    Secret,
    SealPolicy,
    SealBinding,
    Seal,
    SealVault,
    SealAuthority,
    /// These two are read when needed, by the signer alone.
    KubeadmConfig,
    KubeadmControlPlane,
}

impl Kind {
    /// Those that are watched.
    pub const WATCHED: [Self; 11] = [
        Self::Cluster,
        Self::Machine,
        Self::MachinePool,
        Self::AzureMachine,
        Self::AzureMachinePool,
        Self::Secret,
        Self::SealPolicy,
        Self::SealBinding,
        Self::Seal,
        Self::SealVault,
        Self::SealAuthority,
    ];

    /// The kind of a machine, and of its VM.
    pub fn of_machine(pool: bool) -> (Self, Self) {
        match pool {
            true => (Self::MachinePool, Self::AzureMachinePool),
            false => (Self::Machine, Self::AzureMachine),
        }
    }

    pub fn name(self) -> String {
        format!("{self:?}")
    }
}
