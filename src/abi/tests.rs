use proptest::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use super::*;
use crate::streams::records::{Hex, Id, Log, Receipt, ReceiptKind, U64};

const EVERY_TYPE: &str = include_str!("../../tests/abis/every-type.json");
const ODD_TYPES: &str = include_str!("../../tests/abis/odd-types.json");
pub const CONTRACT: Id = Id([1; 32]);

pub fn every_type() -> Contracts {
    Contracts::new().with(CONTRACT, &EVERY_TYPE.parse().unwrap())
}

pub fn odd_types() -> Contracts {
    Contracts::new().with(CONTRACT, &ODD_TYPES.parse().unwrap())
}

pub fn log(contracts: &Contracts, name: &str, hex: &str) -> Log {
    let log_id = *contracts.log_ids([name]).unwrap().first().unwrap();
    let data = Some(hex.replace(' ', "").parse().unwrap());
    Log { contract_id: CONTRACT, log_id, data, ..Log::default() }
}

fn decoded(name: &str, hex: &str) -> Result<Decoded, DecodeError> {
    let contracts = every_type();
    contracts.decode(&log(&contracts, name, hex))
}

fn word(number: u64) -> String {
    format!("{number:016x} ")
}

/// An ABI that logs `E`, which is the first of these declarations. Each is a name and its parts' places.
pub fn abi_of(types: &[(String, Vec<usize>)]) -> Result<Abi, AbiError> {
    let declared = types.iter().enumerate().map(|(id, (name, parts))| {
        let parts = parts
            .iter()
            .enumerate()
            .map(|(at, id)| json!({ "name": format!("f{at}"), "typeId": id }));
        json!({ "type": name, "metadataTypeId": id, "components": Value::from_iter(parts) })
    });
    let abi = json!({
        "programType": "contract", "specVersion": "1", "encodingVersion": "1", "functions": [],
        "concreteTypes": [{ "type": "struct E", "concreteTypeId": "e", "metadataTypeId": 0 }],
        "metadataTypes": Value::from_iter(declared),
        "loggedTypes": [{ "logId": "7", "concreteTypeId": "e" }],
    });
    abi.to_string().parse()
}

/// Each struct holds the next one twice.
pub fn doubling(levels: usize, last: &str) -> Abi {
    let structs = (1..=levels).map(|next| ("struct E".to_owned(), vec![next; 2]));
    abi_of(&structs.chain([(last.into(), Vec::new())]).collect::<Vec<_>>()).unwrap()
}

/// The TypeScript package is held to the same file.
#[test]
fn the_same_bytes_give_the_same_value_as_in_typescript() {
    let cases: Vec<Value> =
        serde_json::from_str(include_str!("../../tests/abis/values.json")).unwrap();
    for case in cases {
        let text = |name: &str| case[name].as_str().unwrap();
        let contracts = if text("abi") == "odd-types" { odd_types() } else { every_type() };
        let decoded = contracts.decode(&log(&contracts, text("event"), text("data")));
        match (decoded, case["json_bytes"].as_u64()) {
            (Ok(event), Some(bytes)) => assert_eq!(event.json().len() as u64, bytes, "{case}"),
            (Ok(event), None) => assert_eq!(Some(&event.value()), case.get("value"), "{case}"),
            (Err(error), _) => {
                let expected = format!("it is no {}: {}", text("event"), text("error"));
                assert_eq!(error.to_string(), expected);
            }
        }
    }
}

#[test]
fn a_struct_with_no_fields_fills_a_unit_struct() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Paused;
    let contracts = odd_types();
    assert_eq!(contracts.decode(&log(&contracts, "Paused", "")).unwrap().parse(), Ok(Paused));
}

#[test]
fn forcs_out_folder_stands_for_its_one_abi() {
    let project = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| {
        let path = project.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    };
    let read = |folder: &str| Abi::read(project.path().join(folder)).map(|abi| abi.logged().len());
    write("out/debug/all-storage_slots.json", "[]");
    write("out/debug/._all-abi.json", "");
    assert!(read("out").unwrap_err().to_string().contains("Run `forc build`"));

    write("out/debug/all-abi.json", EVERY_TYPE);
    write("out/release/all-abi.json", EVERY_TYPE);
    assert_eq!(["", "out", "out/release"].map(|folder| read(folder).unwrap()), [15; 3]);

    write("out/release/all-abi.json", ODD_TYPES);
    let error = read("out").unwrap_err().to_string();
    assert!(error.contains("debug/all-abi.json and release/all-abi.json"), "{error}");
    assert_eq!(read("out/release").unwrap(), 7);
}

#[test]
fn numbers_keep_every_digit_and_fields_their_order() {
    let expected = format!(
        r#"{{"flag":true,"byte":255,"short":65535,"word":4294967295,"long":"{}","wide":"{}","huge":"{}"}}"#,
        u64::MAX,
        u128::MAX,
        "115792089237316195423570985008687907853269984665640564039457584007913129639935"
    );
    assert_eq!(decoded("Numbers", &format!("01{}", "ff".repeat(63))).unwrap().json(), expected);
}

#[test]
fn a_value_fills_a_dapps_own_type() {
    #[derive(Debug, PartialEq, Deserialize)]
    enum Side {
        Buy,
        Sell,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct Options {
        number: Option<u64>,
        twice: Option<Option<u8>>,
        thrice: Option<Option<Option<bool>>>,
        outcome: Result<u32, Side>,
    }
    let [zero, one] = [0, 1].map(word);
    let hex =
        format!("{one}{} {one}{zero} {one}{one}{one}01 {zero} {zero} {one}{one}", word(u64::MAX));
    let event = decoded("Options", &hex).unwrap();
    let expected = json!({
        "number": u64::MAX.to_string(), "twice": "None", "thrice": { "Some": { "Some": true } },
        "point": null, "side": "Buy", "outcome": { "Err": "Sell" },
    });
    assert_eq!(event.value(), expected);
    let (number, twice, thrice) = (Some(u64::MAX), Some(None), Some(Some(Some(true))));
    assert_eq!(event.parse(), Ok(Options { number, twice, thrice, outcome: Err(Side::Sell) }));
    assert!(event.parse::<Side>().unwrap_err().to_string().starts_with("Options does not fit"));
    assert_eq!(decoded("u64", &one).unwrap().parse(), Ok(U64(1)));
}

#[test]
fn a_name_has_its_path_only_if_two_would_clash() {
    assert_eq!(decoded("one::Same", "07").unwrap().name(), "one::Same");
    assert_eq!(decoded("all::failure", &word(0)).unwrap().name(), "Failure");
    let unknown = every_type().filter_for(["Same"]).unwrap_err().to_string();
    assert!(unknown.contains("Pair<u8,u64>, Texts, one::Same"), "{unknown}");
}

#[test]
fn a_log_with_no_data_or_type_gives_an_error_that_says_so() {
    let (contracts, own) = (every_type(), log(&every_type(), "u64", ""));
    let error = |log: Log| contracts.decode(&log).unwrap_err().to_string();
    assert!(error(Log { data: None, ..own.clone() }).contains("registers"));
    assert!(error(Log { log_id: U64(5), ..own.clone() }).contains("no log id 5"));
    assert!(error(Log { contract_id: Id::ZERO, ..own }).contains("no ABI"));
}

#[test]
fn a_type_without_end_or_size_gives_an_error_for_its_logs() {
    let of = |types: &[(&str, &[usize])]| {
        abi_of(
            &types
                .iter()
                .map(|(name, parts)| (name.to_string(), parts.to_vec()))
                .collect::<Vec<_>>(),
        )
        .unwrap()
    };
    for (abi, words) in [
        (of(&[("struct E", &[1]), ("enum F", &[0, 0])]), "recursive"),
        (of(&[("struct E", &[9])]), "declares no type 9"),
        (of(&[("struct E", &[1]), ("generic T", &[])]), "generic T is no type"),
        (of(&[("[_; 18446744073709551615]", &[1]), ("()", &[])]), "JSON would be larger"),
        (doubling(47, "()"), "JSON would be larger"),
        (doubling(48, "u8"), "nested more than 48"),
    ] {
        let log = Log { log_id: U64(7), data: Some(Hex::default()), ..Log::default() };
        let error = Contracts::any(&abi).decode(&log).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn other_versions_and_files_are_refused_by_name() {
    let changed = |from: &str, to: &str| EVERY_TYPE.replace(from, to);
    for (json, words) in [
        (changed(r#""specVersion": "1.2""#, r#""specVersion": "2""#), "specVersion is 2"),
        (changed(r#""encodingVersion": "1""#, r#""encodingVersion": "0""#), "encodingVersion is 0"),
        (r#"{"types": [], "functions": []}"#.into(), "older than version 1"),
        (r#"[{"key": "00", "value": "00"}]"#.into(), "NAME-abi.json"),
        (EVERY_TYPE[..900].into(), "EOF"),
    ] {
        let error = json.parse::<Abi>().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn an_alias_is_decoded_as_its_target() {
    let mut abi: Value = serde_json::from_str(EVERY_TYPE).unwrap();
    let target = abi["loggedTypes"][8]["concreteTypeId"].clone();
    abi["concreteTypes"]
        .as_array_mut()
        .unwrap()
        .push(json!({ "type": "Why", "concreteTypeId": "w", "aliasOf": target }));
    abi["loggedTypes"][0]["concreteTypeId"] = "w".into();
    let contracts = Contracts::any(&abi.to_string().parse().unwrap());
    assert_eq!(contracts.decode(&log(&contracts, "Why", &word(0))).unwrap().json(), r#""Paused""#);
}

#[test]
fn shapes_which_mirrors_store_stay_as_they_are() {
    let abi: Abi = EVERY_TYPE.parse().unwrap();
    let shapes: Vec<&[u8]> =
        abi.logged().values().map(|it| &it.of.as_ref().unwrap().shape.0[..]).collect();
    assert_eq!(
        Id::sha256(&shapes).to_string(),
        "0xda7c40fda0b059cbdacb5504a9ec8372dd1eec94cd7b5be7893522dfb18a13f4"
    );
}

#[test]
fn a_revert_is_explained_by_its_last_log_or_its_code() {
    let contracts = every_type();
    let reason = |logged: Option<(&str, String)>, code: u64| {
        let own = Receipt { from: Some(CONTRACT), ..Receipt::default() };
        let logged = logged.map(|(name, hex)| log(&contracts, name, &hex));
        let logged = logged.map(|log| Receipt {
            kind: ReceiptKind::LogData,
            rb: Some(log.log_id),
            data: log.data,
            ..own.clone()
        });
        let revert = Receipt { kind: ReceiptKind::Revert, index: 1, ra: Some(U64(code)), ..own };
        contracts.revert(&Vec::from_iter(logged.into_iter().chain([revert]))).map(|it| it.reason)
    };
    let (require, panic) = (18_446_744_073_709_486_080, 1 << 63);
    assert_eq!(reason(Some(("Failure", word(0))), require).unwrap(), "Paused");
    assert_eq!(reason(Some(("str", word(2) + "6e6f")), require).unwrap(), "no");
    assert_eq!(reason(Some(("one::Same", "07".into())), require).unwrap(), r#"one::Same({"x":7})"#);
    assert_eq!(reason(None, panic | 3).unwrap(), "The pool is empty.");
    assert_eq!(
        reason(Some(("Failure", word(1) + &word(9))), panic | 1 << 55).unwrap(),
        r#"TooLow("9")"#
    );
    assert!(reason(None, require + 4).unwrap().contains("assert"));
    assert_eq!([reason(None, require), reason(Some(("Failure", word(0))), 42)], [None, None]);
}

#[test]
fn a_contracts_file_gives_each_height_its_abi() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("new.json"), EVERY_TYPE).unwrap();
    std::fs::write(folder.path().join("old.json"), EVERY_TYPE.replace("Paused", "Halted")).unwrap();
    let entry = |abi: &str, more: &str| {
        format!("[[contract]]\r\nid = \"{CONTRACT}\"\r\nabi = \"{abi}\"\r\n{more}\r\n")
    };
    let read = |text: String| {
        std::fs::write(folder.path().join("contracts.toml"), text).unwrap();
        Contracts::read(folder.path().join("contracts.toml"))
    };
    let contracts = read(entry("new.json", "from = 20") + &entry("old.json", "from = 10")).unwrap();
    let at = |height| {
        let log = Log { height, ..log(&contracts, "Failure", &word(0)) };
        contracts.decode(&log).ok().map(|event| event.value())
    };
    assert_eq!(
        [9, 10, 19, 20].map(at),
        [None, Some("Halted"), Some("Halted"), Some("Paused")].map(|it| it.map(Value::from))
    );
    for (text, words) in [
        (entry("old.json", "") + &entry("new.json", ""), "twice from block 0"),
        (entry("old.json", "form = 1"), "line 4: unknown field `form`"),
        (entry("old.json", "").replace("0x01", "0x"), "line 2: expected 64 hex digits"),
        (entry("none.json", ""), "none.json cannot be used"),
        (String::new(), "no [[contract]]"),
    ] {
        let error = read(text).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

/// Mostly small words, so that lengths and variants are often possible.
fn likely_bytes() -> impl Strategy<Value = Vec<u8>> {
    let small = (0..3u64).prop_map(|number| number.to_be_bytes().to_vec());
    let part =
        prop_oneof![4 => small, 2 => Just(vec![0]), 1 => prop::collection::vec(any::<u8>(), 1..9)];
    prop::collection::vec(part, 0..30).prop_map(|parts| parts.concat())
}

/// The start of `data` that is one value, if it has one.
fn decode_start(contracts: &Contracts, log_id: u64, data: &[u8]) -> Result<Decoded, DecodeError> {
    let decode = |data: &[u8]| contracts.decode_parts(CONTRACT, 0, U64(log_id), Some(&data.into()));
    decode(data).or_else(|error| {
        let over = error.0.strip_suffix(" bytes are left over after the value");
        let over: usize =
            over.and_then(|text| text.rsplit(' ').next()?.parse().ok()).ok_or(error.clone())?;
        Ok(decode(&data[..data.len() - over]).unwrap())
    })
}

static ALL: std::sync::LazyLock<Contracts> = std::sync::LazyLock::new(every_type);

proptest! {
    #![proptest_config(crate::util::property_config())]

    #[test]
    fn any_bytes_give_json_or_a_printable_error(data in likely_bytes()) {
        for log_id in ALL.abis()[0].logged().keys() {
            match decode_start(&ALL, *log_id, &data) {
                Ok(event) => prop_assert!(serde_json::from_str::<Value>(event.json()).is_ok()),
                Err(error) => prop_assert!(!error.0.contains(char::is_control)),
            }
        }
    }

    #[test]
    fn so_does_any_graph_of_types(
        types in prop::collection::vec((
            "struct E|enum E|\\(_\\)|\\[_; [0-9]{1,20}\\]|enum std::option::Option|struct std::vec::Vec|\\(\\)|u8|str|!",
            prop::collection::vec(1..9usize, 0..3),
        ), 1..10),
        data in likely_bytes(),
    ) {
        if let Ok(event) = decode_start(&Contracts::any(&abi_of(&types).unwrap()), 7, &data) {
            prop_assert!(serde_json::from_str::<Value>(event.json()).is_ok());
        }
    }
}
