//! Uses all of the public interface of release 0.1.1. It only has to compile, against that release
//! and against every later one, so it is never edited to suit a change.

#![allow(dead_code, reason = "nothing here runs")]

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::str::FromStr;

use fuelcast::records::*;
use fuelcast::{
    Abi, AbiError, Activity, ApiVersion, BalanceChange, Cause, ChangelogEntry, Client, Contracts,
    Correction, Cursor, DecodeError, Decoded, DecodedLog, EntryState, Error, Event, Filter,
    HeightRange, Mirror, Options, Order, Page, Query, RawRecord, Revert, Schema, Start, Strategy,
    StreamStatus, Subscription, TransactionParts, VersionInfo, VersionStatus,
};
use futures::Stream;
use serde::Serialize;
use serde::de::DeserializeOwned;

fn main() {}

fn plain<T: Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static>() {}
fn data<T: Clone + Debug + Eq + Send + Sync + UnwindSafe + Serialize + DeserializeOwned>() {}
fn described<T: Default + schemars::JsonSchema>() {}
fn ordered<T: Copy + Ord + Display>() {}
fn hashed<T: Hash>() {}
fn parsed<T: FromStr<Err = ParseValueError>>() {}
fn error<T: std::error::Error + Send + Sync + 'static>() {}
fn sent<T: Send>(value: T) -> T {
    value
}

macro_rules! fields {
    ($($name:ident { $($field:ident: $kind:ty),* })*) => {$(
        const _: fn($name) = |value| {
            data::<$name>();
            $(let _: $kind = value.$field;)*
        };
    )*};
}

macro_rules! record_fields {
    ($($name:ident $fields:tt)*) => {
        fields! { $($name $fields)* }
        const _: fn() = || { $(described::<$name>();)* };
    };
}

macro_rules! kinds {
    ($($name:ident { $($variant:ident),* })*) => {$(
        const _: fn() = || {
            let _ = (data::<$name>, described::<$name>, ordered::<$name>, hashed::<$name>);
            let _: &[&str] = $name::NAMES;
            let _: &[&str] = &[$($name::$variant.as_str()),*];
        };
    )*};
}

record_fields! {
    Block {
        schema: u32, height: Height, block_id: Id, time: i64, version: String,
        header_version: String, da_height: U64, consensus_parameters_version: u32,
        state_transition_bytecode_version: u32, transactions_count: u32, message_receipt_count: u32,
        transactions_root: Id, message_outbox_root: Id, event_inbox_root: Id, prev_root: Id,
        application_hash: Id, consensus: ConsensusKind, producer: Option<Id>,
        transaction_ids: Vec<Id>, signature: Option<Hex>, genesis: Option<Genesis>
    }
    Identifier {
        schema: u32, height: Height, block_id: Id, time: i64, tx_index: u32, tx_id: Id,
        status: Status, kind: IdentifierKind, id: Id
    }
    Input {
        schema: u32, height: Height, block_id: Id, time: i64, tx_index: u32, tx_id: Id,
        status: Status, index: u32, kind: InputKind, owner: Id, asset_id: Option<Id>,
        amount: Option<U64>, utxo_id: Option<Hex>, tx_pointer: Option<TxPointer>,
        balance_root: Option<Id>, state_root: Option<Id>, sender: Option<Id>, nonce: Option<Id>,
        data: Option<Hex>, witness_index: Option<u32>, predicate: Option<Hex>,
        predicate_data: Option<Hex>, predicate_gas_used: Option<U64>
    }
    Log {
        schema: u32, height: Height, block_id: Id, time: i64, tx_index: u32, tx_id: Id,
        status: Status, index: u32, kind: LogKind, contract_id: Id, log_id: U64, ra: U64, pc: U64,
        is: U64, rc: Option<U64>, rd: Option<U64>, ptr: Option<U64>, len: Option<U64>,
        digest: Option<Id>, data: Option<Hex>
    }
    Output {
        schema: u32, height: Height, block_id: Id, time: i64, tx_index: u32, tx_id: Id,
        status: Status, index: u32, kind: OutputKind, owner: Id, asset_id: Option<Id>,
        amount: Option<U64>, input_index: Option<u32>, balance_root: Option<Id>,
        state_root: Option<Id>
    }
    Receipt {
        schema: u32, height: Height, block_id: Id, time: i64, tx_index: u32, tx_id: Id,
        status: Status, index: u32, kind: ReceiptKind, from: Option<Id>, to: Option<Id>,
        asset_id: Option<Id>, amount: Option<U64>, pc: Option<U64>, is: Option<U64>,
        gas: Option<U64>, param1: Option<U64>, param2: Option<U64>, val: Option<U64>,
        ptr: Option<U64>, len: Option<U64>, digest: Option<Id>, data: Option<Hex>,
        reason: Option<U64>, contract_id: Option<Id>, ra: Option<U64>, rb: Option<U64>,
        rc: Option<U64>, rd: Option<U64>, result: Option<U64>, gas_used: Option<U64>,
        nonce: Option<Id>, sub_id: Option<Id>
    }
    Transaction {
        schema: u32, height: Height, block_id: Id, time: i64, tx_index: u32, tx_id: Id,
        kind: TransactionKind, status: Status, total_gas: U64, total_fee: U64, inputs_count: u32,
        outputs_count: u32, receipts_count: u32, reason: Option<String>, policies: Option<Policies>,
        witnesses: Option<Vec<Hex>>, script_gas_limit: Option<U64>, script: Option<Hex>,
        script_data: Option<Hex>, receipts_root: Option<Id>, witness_index: Option<u32>,
        salt: Option<Id>, storage_slots: Option<Vec<StorageSlot>>, amount: Option<U64>,
        asset_id: Option<Id>, gas_price: Option<U64>, tx_pointer: Option<TxPointer>,
        input_contract: Option<MintInput>, output_contract: Option<MintOutput>,
        purpose: Option<UpgradeKind>, checksum: Option<Id>, bytecode_root: Option<Id>,
        subsection_index: Option<u32>, subsections_number: Option<u32>, proof_set: Option<Vec<Id>>,
        blob_id: Option<Id>
    }
    Utxo {
        schema: u32, height: Height, block_id: Id, time: i64, tx_index: u32, tx_id: Id,
        status: Status, index: u32, event: UtxoEvent, kind: UtxoKind, owner: Id,
        asset_id: Option<Id>, amount: Option<U64>, utxo_id: Option<Hex>, nonce: Option<Id>,
        sender: Option<Id>
    }
    Genesis {
        chain_config_hash: Id, coins_root: Id, contracts_root: Id, messages_root: Id,
        transactions_root: Id
    }
    TxPointer {
        height: Height, tx_index: u32
    }
    Policies {
        tip: Option<U64>, witness_limit: Option<U64>, maturity: Option<Height>,
        max_fee: Option<U64>, expiration: Option<Height>, owner: Option<U64>
    }
    StorageSlot {
        key: Id, value: Id
    }
    MintInput {
        contract_id: Id, utxo_id: Hex, balance_root: Id, state_root: Id, tx_pointer: TxPointer
    }
    MintOutput {
        input_index: u32, balance_root: Id, state_root: Id
    }
}

kinds! {
    ConsensusKind {
        Genesis, Poa, Unknown
    }
    IdentifierKind {
        Address, Asset, Contract, Predicate, Script, Unknown
    }
    InputKind {
        Coin, Contract, Message, Unknown
    }
    LogKind {
        Log, LogData, Unknown
    }
    OutputKind {
        Coin, Change, Variable, Contract, ContractCreated, Unknown
    }
    ReceiptKind {
        Call, Return, ReturnData, Panic, Revert, Log, LogData, Transfer, TransferOut, ScriptResult,
        MessageOut, Mint, Burn, Unknown
    }
    Status {
        Success, Failure, Unknown
    }
    TransactionKind {
        Script, Create, Mint, Upgrade, Upload, Blob, Unknown
    }
    UpgradeKind {
        ConsensusParameters, StateTransition, Unknown
    }
    UtxoEvent {
        Spent, Created, Unknown
    }
    UtxoKind {
        Coin, Message, Contract, Unknown
    }
}

fields! {
    Correction { from: Height, to: Height, reason: String }
    HeightRange { from: Height, to: Height }
    VersionInfo {
        version: ApiVersion, status: VersionStatus, since: u64, sunset: Option<String>,
        note: Option<String>
    }
    ChangelogEntry {
        stream: String, number: u64, id: String, cause: Cause, strategy: Strategy, from: Height,
        to: Height, reason: Option<String>, release: String, state: EntryState, started_at: u64,
        finished_at: Option<u64>, first_sequence: u64, last_sequence: Option<u64>, written: u64,
        removed: u64, changed: Vec<HeightRange>, cancelled: bool, paused: bool, in_archive: bool
    }
}

fn values() {
    let _ = (data::<Id>, described::<Id>, ordered::<Id>, hashed::<Id>, parsed::<Id>);
    let _ = (data::<U64>, described::<U64>, ordered::<U64>, hashed::<U64>, parsed::<U64>);
    let _ = (data::<Hex>, described::<Hex>, parsed::<Hex>, error::<ParseValueError>);
    let _ = (data::<ApiVersion>, ordered::<ApiVersion>, hashed::<ApiVersion>, parsed::<ApiVersion>);
    let _ = (data::<Cause>, ordered::<Cause>, data::<Strategy>, ordered::<Strategy>);
    let _ = (data::<EntryState>, data::<VersionStatus>, data::<Cursor>, error::<Error>);
    let _ = (plain::<Error>, plain::<Options>, plain::<Start>, plain::<Filter<Log>>);
    let _ = (plain::<Event<Log>>, plain::<RawRecord>, plain::<TransactionParts>, plain::<Schema>);
    let _: (Height, [u8; 32], u64, Vec<u8>) = (0_u32, Id::ZERO.0, U64(1).0, Hex::from(&[1][..]).0);
    let _ = (Id([0; 32]), Hex(Vec::new()), ApiVersion::CURRENT);
    let _ = [HeightRange { from: 1, to: 2 }; 2].map(|range| range.to_string());
    let _ = ([Cause::Repair, Cause::Republish, Cause::Reorg], [Strategy::Put, Strategy::Delete]);
    let _ = [[EntryState::Started; 2], [EntryState::Finished; 2]];
    use VersionStatus::{Deprecated, Live, Retired, Syncing, Unknown};
    let _ = [Syncing, Live, Deprecated, Retired, Unknown].map(|status| status.to_string());
}

fn record<R: Record>(record: R) -> (&'static str, u32, &'static [&'static str], String) {
    (R::STREAM, R::REVISION, R::TOKENS, record.key())
}

fn filters(id: Id, status: Status) -> [String; 8] {
    let receipts = Filter::<Receipt>::all().tx_id(id).status(status).kind(ReceiptKind::Call);
    let utxos = Filter::<Utxo>::all().tx_id(id).event(UtxoEvent::Spent).kind(UtxoKind::Coin);
    [
        Filter::<Block>::all().pattern(),
        Filter::<Transaction>::all().tx_id(id).kind(TransactionKind::Mint).status(status).pattern(),
        Filter::<Input>::all().tx_id(id).kind(InputKind::Coin).owner(id).asset(id).pattern(),
        Filter::<Output>::all().tx_id(id).kind(OutputKind::Coin).owner(id).asset(id).pattern(),
        receipts.from(id).to(id).asset(id).pattern(),
        Filter::<Log>::all().tx_id(id).status(status).contract(id).log_id(U64(1)).pattern(),
        utxos.owner(id).asset(id).pattern(),
        Filter::<Identifier>::all().tx_id(id).kind(IdentifierKind::Asset).id(id).pattern(),
    ]
}

async fn connect() -> Result<Client, Error> {
    let options = Options::default()
        .api_version(ApiVersion::CURRENT)
        .newest_live_version()
        .bucket_prefix("fuel")
        .creds_file("dapp.creds")
        .nkey("seed")
        .token("token")
        .user_and_password("user", "password")
        .ca_file("ca.pem")
        .client_certificate("cert.pem", "key.pem")
        .tls_first(true)
        .inbox_prefix("_INBOX.dapp")
        .jetstream_domain("hub");
    if let Ok(connection) = fuelcast::async_nats::connect("").await {
        return sent(Options::without_environment().connect_over(connection)).await;
    }
    sent(options.connect("")).await.or(sent(Client::connect("")).await)
}

async fn read(client: Client, id: Id) -> Result<(), Error> {
    let _: (ApiVersion, String) = (client.api_version(), format!("{:?}", sent(&client.clone())));
    let _: Vec<VersionInfo> = sent(client.versions()).await?;
    let _: Vec<ChangelogEntry> = sent(client.changelog("logs")).await?;
    let _: Vec<Log> = sent(client.read(Filter::all(), 1..=2)).await?;
    let _: Option<Log> = sent(client.get("key")).await?;
    let _: Option<Block> = sent(client.block(1)).await?;
    let _: Vec<Identifier> = sent(client.activity(id, ..)).await?;
    for schema in sent(client.schemas("logs")).await? {
        let _ = serde_json::to_value(&schema).and_then(serde_json::from_value::<Schema>);
        let _: (bool, u32, Vec<String>, serde_json::Value) =
            (schema == schema.clone(), schema.revision, schema.key, schema.value);
    }
    if let Some(TransactionParts { transaction, inputs, outputs, receipts, .. }) =
        sent(client.transaction(id)).await?
    {
        let _: (Transaction, Vec<Input>, Vec<Output>, Vec<Receipt>) =
            (transaction, inputs, outputs, receipts);
    }
    Ok(())
}

async fn subscribe(client: Client, mut cursor: Cursor) -> Result<(), Error> {
    fn events<R>(_: &(impl Stream<Item = Result<Event<R>, Error>> + Send + Unpin + Debug)) {}

    let _: (Option<Height>, Height, u64) =
        (cursor.height(), cursor.first_height(), cursor.chain_id());
    cursor.skip_expired(1);
    let _ = [Start::First, Start::Height(1), Start::Tip, Start::Cursor(Box::new(cursor.clone()))];
    let raw: Subscription<RawRecord> = sent(client.subscribe_raw("", "", Start::Tip)).await?;
    events(&raw);
    let logs: Subscription<Log> = sent(client.subscribe(Filter::all(), cursor.into())).await?;
    let _: &Cursor = logs.cursor();
    sent(logs.until(1).mirror_into(&mut Store)).await
}

fn sets(ids: [Id; 2], status: [Status; 1]) -> [String; 7] {
    let transactions = Filter::<Transaction>::all().tx_id_in(ids).status_in(status);
    let inputs = Filter::<Input>::all().tx_id_in(ids).kind_in([InputKind::Coin]);
    let outputs = Filter::<Output>::all().tx_id_in(ids).kind_in([OutputKind::Coin]);
    let receipts = Filter::<Receipt>::all().tx_id_in(ids).status_in(status).from_in(ids);
    let logs = Filter::<Log>::all().tx_id_in(ids).status_in(status);
    let utxos = Filter::<Utxo>::all().tx_id_in(ids).event_in([UtxoEvent::Spent]);
    let identifiers = Filter::<Identifier>::all().tx_id_in(ids);
    [
        transactions.kind_in(vec![TransactionKind::Mint]).pattern(),
        inputs.owner_in(ids).asset_in(ids).pattern(),
        outputs.owner_in(ids).asset_in(ids).pattern(),
        receipts.kind_in([ReceiptKind::Call]).to_in(ids).asset_in(ids).pattern(),
        logs.contract_in(ids).log_id_in([U64(1)]).pattern(),
        utxos.kind_in([UtxoKind::Coin]).owner_in(ids).asset_in(ids).pattern(),
        identifiers.kind_in([IdentifierKind::Asset]).id_in(ids).pattern(),
    ]
}

fn compared<T: Eq>() {}

async fn queries(client: Client, address: Id) -> Result<(), Error> {
    let _ = (plain::<Query>, plain::<Page<AnyRecord>>, plain::<Activity>, plain::<StreamStatus>);
    let _ = (compared::<Page<AnyRecord>>, compared::<Activity>, compared::<StreamStatus>);
    let _ = (data::<Order>, [[Order::default(); 2], [Order::OldestFirst, Order::NewestFirst]]);
    let query = Query::new()
        .stream(Filter::<Log>::all())
        .raw_stream("outputs", "*")
        .with_transactions()
        .heights(1..)
        .order(Order::NewestFirst)
        .limit(Query::USUAL_LIMIT.min(Query::MAX_LIMIT))
        .page("token");
    let _: Subscription<AnyRecord> = sent(client.follow(&query, Start::First)).await?;
    let _: Subscription<RawRecord> = sent(client.follow_raw(&Query::default(), Start::Tip)).await?;
    let _: Page<RawRecord> = sent(client.page_raw(&query)).await?;
    let Page { records, next, searched, corrected, .. } = sent(client.page(&query)).await?;
    let _: (Option<String>, Option<HeightRange>, Vec<Correction>) = (next, searched, corrected);
    let _: Vec<String> = records.into_iter().map(any_record).collect();

    let page: Page<Activity> = sent(client.activity_page(address, .., 1, Some("token"))).await?;
    for Activity { transaction, changes, .. } in page.records {
        let BalanceChange { asset_id, amount, .. } = changes[0];
        let _: (Transaction, Id, i128, [BalanceChange; 2]) =
            (transaction, asset_id, amount, [changes[0]; 2]);
    }

    let status: StreamStatus = sent(client.status("logs")).await?;
    let _: (u64, Height, u64) = (status.chain_id, status.first_block, status.backfill_blocks);
    let _: (Height, Option<i64>, bool) =
        (status.block_number, status.block_time, status.has_publisher);
    let _: (Option<Height>, Option<u32>) = (status.node_tip, status.lag_blocks());
    let _: (Option<(HeightRange, Cause)>, Option<String>) = (status.correcting, status.problem);
    Ok(())
}

fn any_record(record: AnyRecord) -> String {
    match record {
        AnyRecord::Block(block @ Block { .. }) => block.key(),
        AnyRecord::Transaction(transaction @ Transaction { .. }) => transaction.key(),
        AnyRecord::Input(input @ Input { .. }) => input.key(),
        AnyRecord::Output(output @ Output { .. }) => output.key(),
        AnyRecord::Receipt(receipt @ Receipt { .. }) => receipt.key(),
        AnyRecord::Log(log @ Log { .. }) => log.key(),
        AnyRecord::Utxo(utxo @ Utxo { .. }) => utxo.key(),
        AnyRecord::Identifier(identifier @ Identifier { .. }) => identifier.key(),
        _ => String::new(),
    }
}

fn contracts(id: Id) -> Result<(Contracts, [Filter<Log>; 2]), AbiError> {
    fn shared<T: Clone + Debug + Send + Sync + 'static>() {}
    let _ = (shared::<Abi>, shared::<Contracts>, shared::<AbiError>, error::<AbiError>);
    let (abi, newer): (Abi, Abi) = (Abi::read("abi.json")?, "{}".parse()?);
    let _ = [Contracts::default(), Contracts::any(&abi), Contracts::read("contracts.toml")?];
    let contracts = Contracts::new().with(id, &abi).with_from(id, &newer, 1);
    let filters = [contracts.filter(), contracts.filter_for(["Swap"])?];
    Ok((contracts, filters))
}

async fn events(client: Client, contracts: Contracts) -> Result<Subscription<DecodedLog>, Error> {
    sent(client.subscribe_decoded(&contracts, contracts.filter(), Start::First)).await
}

fn decoded(contracts: Contracts, logged: DecodedLog) -> Result<u64, DecodeError> {
    let _ = (plain::<DecodedLog>, plain::<Revert>, plain::<DecodeError>, error::<DecodeError>);
    let _ = (compared::<DecodedLog>, compared::<Revert>);
    if let Some(Revert { contract_id, reason, decoded, .. }) =
        contracts.revert(&[Receipt::default()])
    {
        let _: (Id, String, Option<Decoded>) = (contract_id, reason, decoded);
    }
    let decoded: Decoded = contracts.decode(&logged.log).or(logged.decoded)?;
    let _: (&str, &str, serde_json::Value) = (decoded.name(), decoded.json(), decoded.value());
    let _ = serde_json::to_string(&decoded);
    decoded.parse()
}

fn made_for_tests(parts: TransactionParts) -> (Correction, Cursor, std::sync::Arc<str>) {
    let _ = (serde_json::to_string(&parts), schemars::schema_for!(TransactionParts));
    let _ = schemars::schema_for!(Correction);
    let record = RawRecord::new("key", "value");
    (Correction::new(1, 2, "reason"), Cursor::for_test(1, 2), record.stream)
}

fn event(event: Event<RawRecord>) -> Result<(), Error> {
    match event {
        Event::Record(record) => {
            let _: (Log, String, bytes::Bytes) = (record.parse()?, record.key, record.value);
        }
        Event::Progress(height) => assert_eq!(Event::<()>::Progress(height), Event::Record(())),
        Event::Correction(wrong) => drop(Event::<()>::Correction(wrong)),
        _ => {}
    }
    Ok(())
}

fn errors(error: Error) -> (String, Option<Height>) {
    match error {
        Error::Unavailable { reason, .. } | Error::Invalid { reason, .. } => (reason, None),
        Error::NotPublished { bucket, advice, .. } => (bucket + &advice, None),
        Error::Retired { version, notice, .. } => (notice + &version.to_string(), None),
        Error::NoLiveVersion { alternatives, .. } => (alternatives, None),
        Error::BelowFirstBlock { bucket, height, first_block, .. } => {
            (bucket, Some(height.max(first_block)))
        }
        Error::DataLost { bucket, .. } => (bucket, None),
        Error::Republishing { bucket, heights, after_loss, .. } => {
            (bucket, after_loss.then_some(heights.from))
        }
        Error::Backfilling { bucket, heights, .. } => (bucket, Some(heights.to)),
        Error::NotReached { bucket, height, .. } => (bucket, Some(height)),
        Error::NotARecord { key, reason, .. } => (key + &reason, None),
        Error::DamagedValue { key, .. } => (key, None),
        other => (other.to_string(), None),
    }
}

struct Store;

impl Mirror<Log> for Store {
    type Error = Error;

    async fn apply(&mut self, _: Height, _: Vec<Log>) -> Result<(), Error> {
        Ok(())
    }

    async fn undo(&mut self, _: &Correction) -> Result<(), Error> {
        Ok(())
    }

    async fn commit(&mut self, _: &Cursor) -> Result<(), Error> {
        Ok(())
    }

    fn unreadable(&mut self, error: Error) -> Result<(), Error> {
        Err(error)
    }
}
