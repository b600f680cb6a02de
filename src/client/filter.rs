//! Typed filters, which become the NATS wildcard that the server applies.

use std::marker::PhantomData;

use crate::records::*;
use crate::streams::Token;

/// Which records of a stream are wanted. Each method narrows it by one token of the stream's key.
#[derive(Clone, Debug)]
#[must_use]
pub struct Filter<R> {
    tokens: Vec<String>,
    record: PhantomData<fn() -> R>,
}

impl<R: Record> Filter<R> {
    /// Every record of the stream.
    pub fn all() -> Self {
        Self { tokens: vec!["*".into(); R::TOKENS.len()], record: PhantomData }
    }

    /// The filter as a wildcard over keys, such as `*.*.*.address.0x…`.
    pub fn pattern(&self) -> String {
        self.tokens.join(".")
    }

    fn with(mut self, name: &str, value: &impl Token) -> Self {
        let named = R::TOKENS.iter().zip(&mut self.tokens).filter(|(token, _)| **token == name);
        named.for_each(|(_, token)| *token = value.spelt());
        self
    }
}

macro_rules! filters {
    ($($record:ty { $($method:ident($token:ident: $value:ty)),* })*) => {$(
        impl Filter<$record> {
            $(
                #[doc = concat!("Only records with this `", stringify!($token), "`.")]
                pub fn $method(self, $token: $value) -> Self {
                    self.with(stringify!($token), &$token)
                }
            )*
        }
    )*};
}

filters! {
    Transaction { tx_id(tx_id: Id), kind(kind: TransactionKind), status(status: Status) }
    Input { tx_id(tx_id: Id), kind(kind: InputKind), owner(owner: Id), asset(asset_id: Id) }
    Output { tx_id(tx_id: Id), kind(kind: OutputKind), owner(owner: Id), asset(asset_id: Id) }
    Receipt {
        tx_id(tx_id: Id), status(status: Status), kind(kind: ReceiptKind),
        from(from: Id), to(to: Id), asset(asset_id: Id)
    }
    Log { tx_id(tx_id: Id), status(status: Status), contract(contract_id: Id), log_id(log_id: U64) }
    Utxo {
        tx_id(tx_id: Id), event(event: UtxoEvent), kind(kind: UtxoKind), owner(owner: Id), asset(asset_id: Id)
    }
    Identifier { tx_id(tx_id: Id), kind(kind: IdentifierKind), id(id: Id) }
}
