//! What the records must say, worked out from the node's structured fields and not from `rawPayload`.

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::node::RealNode;

const FIELDS: &str = "version id height transactionIds
header { version daHeight consensusParametersVersion stateTransitionBytecodeVersion transactionsCount messageReceiptCount
  transactionsRoot messageOutboxRoot eventInboxRoot prevRoot time applicationHash }
consensus { ... on PoAConsensus { signature }
  ... on Genesis { chainConfigHash coinsRoot contractsRoot messagesRoot transactionsRoot } }
transactions { id isScript isCreate isMint isUpgrade isUpload isBlob
  policies { tip witnessLimit maturity maxFee } scriptGasLimit script scriptData receiptsRoot witnesses
  mintAmount mintAssetId mintGasPrice txPointer bytecodeWitnessIndex blobId salt storageSlots
  bytecodeRoot subsectionIndex subsectionsNumber proofSet
  inputContract { utxoId balanceRoot stateRoot txPointer contractId } outputContract { inputIndex balanceRoot stateRoot }
  inputs { __typename
    ... on InputCoin { utxoId owner amount assetId txPointer witnessIndex predicateGasUsed predicate predicateData }
    ... on InputContract { utxoId balanceRoot stateRoot txPointer owner: contractId }
    ... on InputMessage { sender owner: recipient amount nonce witnessIndex predicateGasUsed data predicate predicateData } }
  outputs { __typename
    ... on CoinOutput { owner: to amount assetId } ... on ChangeOutput { owner: to amount assetId }
    ... on VariableOutput { owner: to amount assetId } ... on ContractOutput { inputIndex balanceRoot stateRoot }
    ... on ContractCreated { owner: contract stateRoot } }
  status { __typename
    ... on SuccessStatus { totalGas totalFee receipts { ...Receipt } }
    ... on FailureStatus { totalGas totalFee reason receipts { ...Receipt } } } }";

const RECEIPT: &str = "fragment Receipt on Receipt { receiptType id pc is to toAddress amount assetId gas param1 param2 val ptr
digest reason ra rb rc rd len result gasUsed data sender recipient nonce contractId subId }";

type Fields = Map<String, Value>;

fn snake_case(name: &str) -> String {
    let spell = |letter: char| {
        if letter.is_ascii_uppercase() {
            format!("_{}", letter.to_ascii_lowercase())
        } else {
            letter.into()
        }
    };
    name.chars().map(spell).collect::<String>().trim_start_matches('_').to_owned()
}

/// The node's object in the records' spelling, without its nulls.
fn respelt(object: &Value) -> Fields {
    let is_number = |name: &str| {
        name.ends_with("_index")
            || name.ends_with("_count")
            || name.ends_with("_version")
            || ["height", "maturity", "subsections_number"].contains(&name)
    };
    let field = |(name, value): (&String, &Value)| {
        let name = snake_case(name);
        let value = match value {
            Value::String(text) if is_number(&name) => text.parse::<u64>().unwrap().into(),
            Value::String(text) if name == "tx_pointer" => {
                let part = |digits| u32::from_str_radix(digits, 16).unwrap();
                json!({ "height": part(&text[..8]), "tx_index": part(&text[8..]) })
            }
            Value::Object(_) => respelt(value).into(),
            other => other.clone(),
        };
        (name, value)
    };
    object.as_object().unwrap().iter().filter(|(_, value)| !value.is_null()).map(field).collect()
}

fn rename(fields: &mut Fields, pairs: &[(&str, &str)]) {
    for (from, to) in pairs {
        if let Some(value) = fields.remove(*from) {
            fields.insert((*to).to_owned(), value);
        }
    }
}

fn list(value: Option<Value>) -> Vec<Fields> {
    value.iter().flat_map(|list| list.as_array().unwrap()).map(respelt).collect()
}

fn take_text(fields: &mut Fields, name: &str) -> String {
    fields.remove(name).unwrap().as_str().unwrap().to_owned()
}

/// For each record of a block in chain order: its stream, and the fields that it must have.
pub async fn of_block(node: &RealNode, height: u32) -> Vec<(&'static str, Fields)> {
    let mut block = respelt(
        &node.query(&format!(r#"{{ block(height: "{height}") {{ {FIELDS} }} }} {RECEIPT}"#)).await
            ["block"],
    );
    let transactions = list(block.remove("transactions"));
    let Some(Value::Object(mut header)) = block.remove("header") else { panic!() };
    let time = take_text(&mut header, "time").parse::<i64>().unwrap() - (1 << 62) - 10;
    rename(&mut header, &[("version", "header_version")]);
    let common = json!({ "height": height, "block_id": block.remove("id"), "time": time });
    match block.remove("consensus").unwrap() {
        genesis if height == 0 => block.insert("genesis".into(), genesis),
        poa => block.insert("signature".into(), poa["signature"].clone()),
    };
    block.extend(header);

    let mut records = vec![("blocks", block)];
    for (tx_index, tx) in transactions.into_iter().enumerate() {
        records.extend(of_transaction(tx, tx_index));
    }
    records.iter_mut().for_each(|(_, fields)| fields.extend(common.as_object().unwrap().clone()));
    records
}

fn of_transaction(mut tx: Fields, tx_index: usize) -> Vec<(&'static str, Fields)> {
    let Some(Value::Object(mut status)) = tx.remove("status") else { panic!() };
    let common = json!({
        "tx_index": tx_index,
        "tx_id": tx.remove("id"),
        "status": take_text(&mut status, "typename").replace("Status", "").to_lowercase(),
    });
    let (inputs, outputs, receipts) =
        (list(tx.remove("inputs")), list(tx.remove("outputs")), list(status.remove("receipts")));
    let kind = tx.iter().find(|(_, value)| **value == true).unwrap().0.replace("is_", "");
    tx.retain(|name, _| !name.starts_with("is_"));
    rename(
        &mut tx,
        &[
            ("mint_amount", "amount"),
            ("mint_asset_id", "asset_id"),
            ("mint_gas_price", "gas_price"),
            ("bytecode_witness_index", "witness_index"),
        ],
    );
    if let Some(Value::Array(slots)) = tx.get_mut("storage_slots") {
        let split =
            |slot: &str| json!({ "key": slot[..66], "value": format!("0x{}", &slot[66..]) });
        slots.iter_mut().for_each(|slot| *slot = split(slot.as_str().unwrap()));
    }
    tx.extend(status);
    tx.extend(
        [
            ("inputs_count", inputs.len()),
            ("outputs_count", outputs.len()),
            ("receipts_count", receipts.len()),
        ]
        .map(|(name, count)| (name.into(), count.into())),
    );
    tx.insert("kind".into(), kind.into());

    let mut records = vec![("transactions", tx)];
    let mut add = |stream, index: usize, mut fields: Fields, kind: String| {
        fields.extend([("index".into(), index.into()), ("kind".into(), kind.into())]);
        records.push((stream, fields));
    };
    for (index, mut input) in inputs.iter().cloned().enumerate() {
        // The node fills the half that does not apply with zeros and empty bytes.
        let unused: &[&str] = match input.get("predicate") {
            Some(predicate) if predicate != "0x" => &["witness_index"],
            _ => &["predicate", "predicate_data", "predicate_gas_used"],
        };
        input.retain(|name, _| !unused.contains(&name.as_str()));
        let kind = take_text(&mut input, "typename").replace("Input", "").to_lowercase();
        add("inputs", index, input, kind);
    }
    for (index, mut output) in outputs.into_iter().enumerate() {
        if let Some(input) = output.get("input_index").and_then(Value::as_u64) {
            output.insert("owner".into(), inputs[input as usize]["owner"].clone());
        }
        let kind = snake_case(&take_text(&mut output, "typename").replace("Output", ""));
        add("outputs", index, output, kind);
    }
    for (index, mut receipt) in receipts.into_iter().enumerate() {
        let kind = take_text(&mut receipt, "receipt_type").to_lowercase();
        rename(
            &mut receipt,
            &[("id", "from"), ("sender", "from"), ("to_address", "to"), ("recipient", "to")],
        );
        if kind != "script_result" {
            receipt.entry("from").or_insert(format!("0x{}", "0".repeat(64)).into());
        }
        if let Some(sub_id) = receipt.get("sub_id") {
            let bytes = [&receipt["from"], sub_id]
                .map(|id| const_hex::decode(id.as_str().unwrap()).unwrap())
                .concat();
            receipt.insert("asset_id".into(), format!("0x{:x}", Sha256::digest(bytes)).into());
            // The node names the contract twice.
            receipt.remove("contract_id");
        }
        add("receipts", index, receipt.clone(), kind.clone());
        if kind.starts_with("log") {
            rename(&mut receipt, &[("from", "contract_id"), ("rb", "log_id")]);
            add("logs", index, receipt, kind);
        }
    }
    records.iter_mut().for_each(|(_, fields)| fields.extend(common.as_object().unwrap().clone()));
    records
}
