//! A receipt as the node reports it.

use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer};

use crate::values::ReceiptKind;
use crate::values::{Hex, Id, U64};

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    #[serde(rename = "receiptType", deserialize_with = "upper_case_kind")]
    pub kind: ReceiptKind,
    /// The executing contract. The node sends null for the script's own, which is zeros.
    pub id: Option<Id>,
    pub to: Option<Id>,
    pub to_address: Option<Id>,
    pub asset_id: Option<Id>,
    pub digest: Option<Id>,
    pub sender: Option<Id>,
    pub recipient: Option<Id>,
    pub nonce: Option<Id>,
    pub contract_id: Option<Id>,
    pub sub_id: Option<Id>,
    pub pc: Option<U64>,
    pub is: Option<U64>,
    pub amount: Option<U64>,
    pub gas: Option<U64>,
    pub param1: Option<U64>,
    pub param2: Option<U64>,
    pub val: Option<U64>,
    pub ptr: Option<U64>,
    pub reason: Option<U64>,
    pub ra: Option<U64>,
    pub rb: Option<U64>,
    pub rc: Option<U64>,
    pub rd: Option<U64>,
    pub len: Option<U64>,
    pub result: Option<U64>,
    pub gas_used: Option<U64>,
    pub data: Option<Hex>,
}

fn upper_case_kind<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ReceiptKind, D::Error> {
    let mut name = String::deserialize(deserializer)?;
    name.make_ascii_lowercase();
    ReceiptKind::deserialize(name.into_deserializer())
}

impl Receipt {
    /// The executing contract, or a message's sender.
    pub fn source(&self) -> Option<Id> {
        match self.kind {
            ReceiptKind::ScriptResult => None,
            ReceiptKind::MessageOut => self.sender,
            _ => Some(self.id.unwrap_or_default()),
        }
    }

    pub fn destination(&self) -> Option<Id> {
        match self.kind {
            ReceiptKind::Call | ReceiptKind::Transfer => Some(self.to.unwrap_or_default()),
            _ => self.to_address.or(self.recipient),
        }
    }

    /// The asset moved, or the one that a mint or burn derives from its contract.
    pub fn asset(&self) -> Option<Id> {
        let derived = |sub_id: Id| Id::sha256(&[&self.id.unwrap_or_default().0, &sub_id.0]);
        self.asset_id.or_else(|| self.sub_id.map(derived))
    }
}
