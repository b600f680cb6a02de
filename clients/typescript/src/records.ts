// Generated from schemas/0.1 by `npm run generate`.

/** 32 bytes, as `0x` and 64 hex digits in lower case. */
export type Id = string;
/** Any number of bytes, as `0x` and hex digits. */
export type Hex = string;
/** A number of up to 64 bits, in decimal. Read it with `BigInt`. */
export type U64 = string;

/** One value, or any of several. */
export type Values<T> = T | readonly T[] | ReadonlySet<T>;

/** A block's header and seal. */
export type Block = {
  /** The hash of the application header. */
  application_hash: Id;
  /** The block's id. */
  block_id: Id;
  /** The version of the consensus parameters in force. */
  consensus_parameters_version: number;
  /** The height reached on the data availability layer. */
  da_height: U64;
  /** The Merkle root of the events taken from the data availability layer. */
  event_inbox_root: Id;
  /** The header format, such as `V1`. */
  header_version: string;
  /** The block's height. */
  height: number;
  /** The Merkle root of the outgoing messages' ids. */
  message_outbox_root: Id;
  /** The number of outgoing messages. */
  message_receipt_count: number;
  /** The Merkle root of all earlier block ids. */
  prev_root: Id;
  /** The address recovered from `signature`. A genesis block has none. */
  producer: Id | null;
  /** The revision of this record's schema. */
  schema: number;
  /** The version of the executor in force. */
  state_transition_bytecode_version: number;
  /** The block's time, in Unix seconds. */
  time: number;
  /** The transactions' ids, in order. */
  transaction_ids: Id[];
  /** The number of transactions, the mint included. */
  transactions_count: number;
  /** The Merkle root of the transactions' raw payloads. */
  transactions_root: Id;
  /** The block format, such as `V1`. */
  version: string;
} & (
  | {
      consensus: "genesis";
      /** Genesis: what the block commits to. */
      genesis: { chain_config_hash: Id; coins_root: Id; contracts_root: Id; messages_root: Id; transactions_root: Id };
      signature?: undefined;
    }
  | {
      consensus: "poa";
      genesis?: undefined;
      /** Poa: the producer's signature of the block's id. */
      signature: Hex;
    }
);

/** An id that a transaction touches. */
export type Identifier = {
  /** The block's id. */
  block_id: Id;
  /** The block's height. */
  height: number;
  /** The id. A predicate's is its address, and a script's is the SHA-256 of its bytecode. */
  id: Id;
  /** The revision of this record's schema. */
  schema: number;
  /** How the transaction ended. */
  status: "success" | "failure";
  /** The block's time, in Unix seconds. */
  time: number;
  /** The transaction's id. */
  tx_id: Id;
  /** The transaction's place in the block. */
  tx_index: number;
} & (
  | {
      kind: "address";
    }
  | {
      kind: "asset";
    }
  | {
      kind: "contract";
    }
  | {
      kind: "predicate";
    }
  | {
      kind: "script";
    }
);

/** An input of a transaction. */
export type Input = {
  /** The block's id. */
  block_id: Id;
  /** The block's height. */
  height: number;
  /** The input's place in the transaction. */
  index: number;
  /** A coin's owner, the contract, or a message's recipient. */
  owner: Id;
  /** The revision of this record's schema. */
  schema: number;
  /** How the transaction ended. */
  status: "success" | "failure";
  /** The block's time, in Unix seconds. */
  time: number;
  /** The transaction's id. */
  tx_id: Id;
  /** The transaction's place in the block. */
  tx_index: number;
} & (
  | {
      kind: "coin";
      /** Coin, message: its value. */
      amount: U64;
      /** Coin: its asset. */
      asset_id: Id;
      balance_root?: undefined;
      data?: undefined;
      nonce?: undefined;
      /** Sometimes coin, message: the bytecode of the predicate that unlocks it. */
      predicate?: Hex;
      /** Sometimes coin, message: that predicate's arguments. */
      predicate_data?: Hex;
      /** Sometimes coin, message: the gas that it used. */
      predicate_gas_used?: U64;
      sender?: undefined;
      state_root?: undefined;
      /** Coin, contract: the transaction that made that output. */
      tx_pointer: { height: number; tx_index: number };
      /** Coin, contract: the output that it spends. */
      utxo_id: Hex;
      /** Sometimes coin, message: the witness that holds the signature, if it is signed. */
      witness_index?: number;
    }
  | {
      kind: "contract";
      amount?: undefined;
      asset_id: null;
      /** Contract: a hash of the balances that the transaction touches, before it; or zeros. */
      balance_root: Id;
      data?: undefined;
      nonce?: undefined;
      predicate?: undefined;
      predicate_data?: undefined;
      predicate_gas_used?: undefined;
      sender?: undefined;
      /** Contract: a hash of the storage that the transaction touches, before it; or zeros. */
      state_root: Id;
      /** Coin, contract: the transaction that made that output. */
      tx_pointer: { height: number; tx_index: number };
      /** Coin, contract: the output that it spends. */
      utxo_id: Hex;
      witness_index?: undefined;
    }
  | {
      kind: "message";
      /** Coin, message: its value. */
      amount: U64;
      asset_id: null;
      balance_root?: undefined;
      /** Message: its data, `0x` if it only carries coins. */
      data: Hex;
      /** Message: its nonce. */
      nonce: Id;
      /** Sometimes coin, message: the bytecode of the predicate that unlocks it. */
      predicate?: Hex;
      /** Sometimes coin, message: that predicate's arguments. */
      predicate_data?: Hex;
      /** Sometimes coin, message: the gas that it used. */
      predicate_gas_used?: U64;
      /** Message: who sent it. */
      sender: Id;
      state_root?: undefined;
      tx_pointer?: undefined;
      utxo_id?: undefined;
      /** Sometimes coin, message: the witness that holds the signature, if it is signed. */
      witness_index?: number;
    }
);

/** An event that a contract or script logged. */
export type Log = {
  /** The block's id. */
  block_id: Id;
  /** The contract that logged it; zeros for the script itself. */
  contract_id: Id;
  /** The block's height. */
  height: number;
  /** The receipt's place in the transaction. */
  index: number;
  /** Where the executing code starts in memory. */
  is: U64;
  /** Register B, where Sway puts the event's type. */
  log_id: U64;
  /** The program counter. */
  pc: U64;
  /** Register A. */
  ra: U64;
  /** The revision of this record's schema. */
  schema: number;
  /** How the transaction ended. What a failed one logged did not happen. */
  status: "success" | "failure";
  /** The block's time, in Unix seconds. */
  time: number;
  /** The transaction's id. */
  tx_id: Id;
  /** The transaction's place in the block. */
  tx_index: number;
} & (
  | {
      kind: "log";
      data?: undefined;
      digest?: undefined;
      len?: undefined;
      ptr?: undefined;
      /** Log: register C. */
      rc: U64;
      /** Log: register D. */
      rd: U64;
    }
  | {
      kind: "log_data";
      /** Log_data: the data. */
      data: Hex;
      /** Log_data: the data's hash. */
      digest: Id;
      /** Log_data: the data's length. */
      len: U64;
      /** Log_data: where the data lay in memory. */
      ptr: U64;
      rc?: undefined;
      rd?: undefined;
    }
);

/** An output of a transaction. */
export type Output = {
  /** The block's id. */
  block_id: Id;
  /** The block's height. */
  height: number;
  /** The output's place in the transaction. */
  index: number;
  /** Who receives the coins, or the contract. */
  owner: Id;
  /** The revision of this record's schema. */
  schema: number;
  /** How the transaction ended. */
  status: "success" | "failure";
  /** The block's time, in Unix seconds. */
  time: number;
  /** The transaction's id. */
  tx_id: Id;
  /** The transaction's place in the block. */
  tx_index: number;
} & (
  | {
      kind: "coin";
      /** Coin, change, variable: its value. An unused variable output has 0. */
      amount: U64;
      /** Coin, change, variable: the coins' asset. */
      asset_id: Id;
      balance_root?: undefined;
      input_index?: undefined;
      state_root?: undefined;
    }
  | {
      kind: "change";
      /** Coin, change, variable: its value. An unused variable output has 0. */
      amount: U64;
      /** Coin, change, variable: the coins' asset. */
      asset_id: Id;
      balance_root?: undefined;
      input_index?: undefined;
      state_root?: undefined;
    }
  | {
      kind: "variable";
      /** Coin, change, variable: its value. An unused variable output has 0. */
      amount: U64;
      /** Coin, change, variable: the coins' asset. */
      asset_id: Id;
      balance_root?: undefined;
      input_index?: undefined;
      state_root?: undefined;
    }
  | {
      kind: "contract";
      amount?: undefined;
      asset_id: null;
      /** Contract: a hash of the balances that the transaction has touched, after it; or zeros. */
      balance_root: Id;
      /** Contract: the index of its input. */
      input_index: number;
      /** Contract, contract_created: the same for its storage; or the root of a new contract's first storage. */
      state_root: Id;
    }
  | {
      kind: "contract_created";
      amount?: undefined;
      asset_id: null;
      balance_root?: undefined;
      input_index?: undefined;
      /** Contract, contract_created: the same for its storage; or the root of a new contract's first storage. */
      state_root: Id;
    }
);

/** One step of a script's execution. */
export type Receipt = {
  /** The block's id. */
  block_id: Id;
  /** The block's height. */
  height: number;
  /** The receipt's place in the transaction. */
  index: number;
  /** The revision of this record's schema. */
  schema: number;
  /** How the transaction ended. What a failed one did was undone. */
  status: "success" | "failure";
  /** The block's time, in Unix seconds. */
  time: number;
  /** The transaction's id. */
  tx_id: Id;
  /** The transaction's place in the block. */
  tx_index: number;
} & (
  | {
      kind: "call";
      /** Call, transfer, transfer_out, message_out, mint, burn: the coins moved. */
      amount: U64;
      /** Call, transfer, transfer_out, mint, burn: the asset moved, or the one that a mint or burn derives from `from` and `sub_id`. */
      asset_id: Id;
      contract_id?: undefined;
      data?: undefined;
      digest?: undefined;
      /** All but script_result: the executing contract (zeros for the script itself), or a message's sender. */
      from: Id;
      /** Call: the gas forwarded. */
      gas: U64;
      gas_used?: undefined;
      /** All but script_result, message_out: where the executing code starts in memory. */
      is: U64;
      len?: undefined;
      nonce?: undefined;
      /** Call: the first parameter. */
      param1: U64;
      /** Call: the second parameter. */
      param2: U64;
      /** All but script_result, message_out: the program counter. */
      pc: U64;
      ptr?: undefined;
      ra?: undefined;
      rb?: undefined;
      rc?: undefined;
      rd?: undefined;
      reason?: undefined;
      result?: undefined;
      sub_id?: undefined;
      /** Call, transfer, transfer_out, message_out: the contract, address or recipient. */
      to: Id;
      val?: undefined;
    }
  | {
      kind: "return";
      amount?: undefined;
      asset_id: null;
      contract_id?: undefined;
      data?: undefined;
      digest?: undefined;
      /** All but script_result: the executing contract (zeros for the script itself), or a message's sender. */
      from: Id;
      gas?: undefined;
      gas_used?: undefined;
      /** All but script_result, message_out: where the executing code starts in memory. */
      is: U64;
      len?: undefined;
      nonce?: undefined;
      param1?: undefined;
      param2?: undefined;
      /** All but script_result, message_out: the program counter. */
      pc: U64;
      ptr?: undefined;
      ra?: undefined;
      rb?: undefined;
      rc?: undefined;
      rd?: undefined;
      reason?: undefined;
      result?: undefined;
      sub_id?: undefined;
      to: null;
      /** Return, mint, burn: the value returned, or the same as `amount`. */
      val: U64;
    }
  | {
      kind: "return_data";
      amount?: undefined;
      asset_id: null;
      contract_id?: undefined;
      /** Return_data, log_data, message_out: the data. */
      data: Hex;
      /** Return_data, log_data, message_out: the data's hash. */
      digest: Id;
      /** All but script_result: the executing contract (zeros for the script itself), or a message's sender. */
      from: Id;
      gas?: undefined;
      gas_used?: undefined;
      /** All but script_result, message_out: where the executing code starts in memory. */
      is: U64;
      /** Return_data, log_data, message_out: the data's length. */
      len: U64;
      nonce?: undefined;
      param1?: undefined;
      param2?: undefined;
      /** All but script_result, message_out: the program counter. */
      pc: U64;
      /** Return_data, log_data: where the data lay in memory. */
      ptr: U64;
      ra?: undefined;
      rb?: undefined;
      rc?: undefined;
      rd?: undefined;
      reason?: undefined;
      result?: undefined;
      sub_id?: undefined;
      to: null;
      val?: undefined;
    }
  | {
      kind: "panic";
      amount?: undefined;
      asset_id: null;
      /** Sometimes panic: the contract that was missing from the inputs, if that was the reason. */
      contract_id?: Id;
      data?: undefined;
      digest?: undefined;
      /** All but script_result: the executing contract (zeros for the script itself), or a message's sender. */
      from: Id;
      gas?: undefined;
      gas_used?: undefined;
      /** All but script_result, message_out: where the executing code starts in memory. */
      is: U64;
      len?: undefined;
      nonce?: undefined;
      param1?: undefined;
      param2?: undefined;
      /** All but script_result, message_out: the program counter. */
      pc: U64;
      ptr?: undefined;
      ra?: undefined;
      rb?: undefined;
      rc?: undefined;
      rd?: undefined;
      /** Panic: the reason in the top byte, then the instruction. */
      reason: U64;
      result?: undefined;
      sub_id?: undefined;
      to: null;
      val?: undefined;
    }
  | {
      kind: "revert";
      amount?: undefined;
      asset_id: null;
      contract_id?: undefined;
      data?: undefined;
      digest?: undefined;
      /** All but script_result: the executing contract (zeros for the script itself), or a message's sender. */
      from: Id;
      gas?: undefined;
      gas_used?: undefined;
      /** All but script_result, message_out: where the executing code starts in memory. */
      is: U64;
      len?: undefined;
      nonce?: undefined;
      param1?: undefined;
      param2?: undefined;
      /** All but script_result, message_out: the program counter. */
      pc: U64;
      ptr?: undefined;
      /** Revert, log, log_data: register A. */
      ra: U64;
      rb?: undefined;
      rc?: undefined;
      rd?: undefined;
      reason?: undefined;
      result?: undefined;
      sub_id?: undefined;
      to: null;
      val?: undefined;
    }
  | {
      kind: "log";
      amount?: undefined;
      asset_id: null;
      contract_id?: undefined;
      data?: undefined;
      digest?: undefined;
      /** All but script_result: the executing contract (zeros for the script itself), or a message's sender. */
      from: Id;
      gas?: undefined;
      gas_used?: undefined;
      /** All but script_result, message_out: where the executing code starts in memory. */
      is: U64;
      len?: undefined;
      nonce?: undefined;
      param1?: undefined;
      param2?: undefined;
      /** All but script_result, message_out: the program counter. */
      pc: U64;
      ptr?: undefined;
      /** Revert, log, log_data: register A. */
      ra: U64;
      /** Log, log_data: register B. */
      rb: U64;
      /** Log: register C. */
      rc: U64;
      /** Log: register D. */
      rd: U64;
      reason?: undefined;
      result?: undefined;
      sub_id?: undefined;
      to: null;
      val?: undefined;
    }
  | {
      kind: "log_data";
      amount?: undefined;
      asset_id: null;
      contract_id?: undefined;
      /** Return_data, log_data, message_out: the data. */
      data: Hex;
      /** Return_data, log_data, message_out: the data's hash. */
      digest: Id;
      /** All but script_result: the executing contract (zeros for the script itself), or a message's sender. */
      from: Id;
      gas?: undefined;
      gas_used?: undefined;
      /** All but script_result, message_out: where the executing code starts in memory. */
      is: U64;
      /** Return_data, log_data, message_out: the data's length. */
      len: U64;
      nonce?: undefined;
      param1?: undefined;
      param2?: undefined;
      /** All but script_result, message_out: the program counter. */
      pc: U64;
      /** Return_data, log_data: where the data lay in memory. */
      ptr: U64;
      /** Revert, log, log_data: register A. */
      ra: U64;
      /** Log, log_data: register B. */
      rb: U64;
      rc?: undefined;
      rd?: undefined;
      reason?: undefined;
      result?: undefined;
      sub_id?: undefined;
      to: null;
      val?: undefined;
    }
  | {
      kind: "transfer";
      /** Call, transfer, transfer_out, message_out, mint, burn: the coins moved. */
      amount: U64;
      /** Call, transfer, transfer_out, mint, burn: the asset moved, or the one that a mint or burn derives from `from` and `sub_id`. */
      asset_id: Id;
      contract_id?: undefined;
      data?: undefined;
      digest?: undefined;
      /** All but script_result: the executing contract (zeros for the script itself), or a message's sender. */
      from: Id;
      gas?: undefined;
      gas_used?: undefined;
      /** All but script_result, message_out: where the executing code starts in memory. */
      is: U64;
      len?: undefined;
      nonce?: undefined;
      param1?: undefined;
      param2?: undefined;
      /** All but script_result, message_out: the program counter. */
      pc: U64;
      ptr?: undefined;
      ra?: undefined;
      rb?: undefined;
      rc?: undefined;
      rd?: undefined;
      reason?: undefined;
      result?: undefined;
      sub_id?: undefined;
      /** Call, transfer, transfer_out, message_out: the contract, address or recipient. */
      to: Id;
      val?: undefined;
    }
  | {
      kind: "transfer_out";
      /** Call, transfer, transfer_out, message_out, mint, burn: the coins moved. */
      amount: U64;
      /** Call, transfer, transfer_out, mint, burn: the asset moved, or the one that a mint or burn derives from `from` and `sub_id`. */
      asset_id: Id;
      contract_id?: undefined;
      data?: undefined;
      digest?: undefined;
      /** All but script_result: the executing contract (zeros for the script itself), or a message's sender. */
      from: Id;
      gas?: undefined;
      gas_used?: undefined;
      /** All but script_result, message_out: where the executing code starts in memory. */
      is: U64;
      len?: undefined;
      nonce?: undefined;
      param1?: undefined;
      param2?: undefined;
      /** All but script_result, message_out: the program counter. */
      pc: U64;
      ptr?: undefined;
      ra?: undefined;
      rb?: undefined;
      rc?: undefined;
      rd?: undefined;
      reason?: undefined;
      result?: undefined;
      sub_id?: undefined;
      /** Call, transfer, transfer_out, message_out: the contract, address or recipient. */
      to: Id;
      val?: undefined;
    }
  | {
      kind: "script_result";
      amount?: undefined;
      asset_id: null;
      contract_id?: undefined;
      data?: undefined;
      digest?: undefined;
      from: null;
      gas?: undefined;
      /** Script_result: the gas that the script used. */
      gas_used: U64;
      is?: undefined;
      len?: undefined;
      nonce?: undefined;
      param1?: undefined;
      param2?: undefined;
      pc?: undefined;
      ptr?: undefined;
      ra?: undefined;
      rb?: undefined;
      rc?: undefined;
      rd?: undefined;
      reason?: undefined;
      /** Script_result: 0 for success, 1 for a revert, 2 for a panic. */
      result: U64;
      sub_id?: undefined;
      to: null;
      val?: undefined;
    }
  | {
      kind: "message_out";
      /** Call, transfer, transfer_out, message_out, mint, burn: the coins moved. */
      amount: U64;
      asset_id: null;
      contract_id?: undefined;
      /** Return_data, log_data, message_out: the data. */
      data: Hex;
      /** Return_data, log_data, message_out: the data's hash. */
      digest: Id;
      /** All but script_result: the executing contract (zeros for the script itself), or a message's sender. */
      from: Id;
      gas?: undefined;
      gas_used?: undefined;
      is?: undefined;
      /** Return_data, log_data, message_out: the data's length. */
      len: U64;
      /** Message_out: its nonce. */
      nonce: Id;
      param1?: undefined;
      param2?: undefined;
      pc?: undefined;
      ptr?: undefined;
      ra?: undefined;
      rb?: undefined;
      rc?: undefined;
      rd?: undefined;
      reason?: undefined;
      result?: undefined;
      sub_id?: undefined;
      /** Call, transfer, transfer_out, message_out: the contract, address or recipient. */
      to: Id;
      val?: undefined;
    }
  | {
      kind: "mint";
      /** Call, transfer, transfer_out, message_out, mint, burn: the coins moved. */
      amount: U64;
      /** Call, transfer, transfer_out, mint, burn: the asset moved, or the one that a mint or burn derives from `from` and `sub_id`. */
      asset_id: Id;
      contract_id?: undefined;
      data?: undefined;
      digest?: undefined;
      /** All but script_result: the executing contract (zeros for the script itself), or a message's sender. */
      from: Id;
      gas?: undefined;
      gas_used?: undefined;
      /** All but script_result, message_out: where the executing code starts in memory. */
      is: U64;
      len?: undefined;
      nonce?: undefined;
      param1?: undefined;
      param2?: undefined;
      /** All but script_result, message_out: the program counter. */
      pc: U64;
      ptr?: undefined;
      ra?: undefined;
      rb?: undefined;
      rc?: undefined;
      rd?: undefined;
      reason?: undefined;
      result?: undefined;
      /** Mint, burn: the asset's id within its contract. */
      sub_id: Id;
      to: null;
      /** Return, mint, burn: the value returned, or the same as `amount`. */
      val: U64;
    }
  | {
      kind: "burn";
      /** Call, transfer, transfer_out, message_out, mint, burn: the coins moved. */
      amount: U64;
      /** Call, transfer, transfer_out, mint, burn: the asset moved, or the one that a mint or burn derives from `from` and `sub_id`. */
      asset_id: Id;
      contract_id?: undefined;
      data?: undefined;
      digest?: undefined;
      /** All but script_result: the executing contract (zeros for the script itself), or a message's sender. */
      from: Id;
      gas?: undefined;
      gas_used?: undefined;
      /** All but script_result, message_out: where the executing code starts in memory. */
      is: U64;
      len?: undefined;
      nonce?: undefined;
      param1?: undefined;
      param2?: undefined;
      /** All but script_result, message_out: the program counter. */
      pc: U64;
      ptr?: undefined;
      ra?: undefined;
      rb?: undefined;
      rc?: undefined;
      rd?: undefined;
      reason?: undefined;
      result?: undefined;
      /** Mint, burn: the asset's id within its contract. */
      sub_id: Id;
      to: null;
      /** Return, mint, burn: the value returned, or the same as `amount`. */
      val: U64;
    }
);

/** A transaction and how it ended. */
export type Transaction = {
  /** The block's id. */
  block_id: Id;
  /** The block's height. */
  height: number;
  /** The number of its records in `inputs`. */
  inputs_count: number;
  /** The number of its records in `outputs`. */
  outputs_count: number;
  /** The node's reason for a failure, such as `Revert(42)`. */
  reason?: string;
  /** The number of its records in `receipts`. */
  receipts_count: number;
  /** The revision of this record's schema. */
  schema: number;
  /** How it ended. */
  status: "success" | "failure";
  /** The block's time, in Unix seconds. */
  time: number;
  /** The fee that it paid. */
  total_fee: U64;
  /** The gas that it used. */
  total_gas: U64;
  /** Its id. */
  tx_id: Id;
  /** Its place in the block, from 0. */
  tx_index: number;
} & (
  | {
      kind: "script";
      amount?: undefined;
      asset_id?: undefined;
      blob_id?: undefined;
      bytecode_root?: undefined;
      checksum?: undefined;
      gas_price?: undefined;
      input_contract?: undefined;
      output_contract?: undefined;
      /** All but mint: its limits. */
      policies: { expiration: number | null; maturity: number | null; max_fee: U64 | null; owner: U64 | null; tip: U64 | null; witness_limit: U64 | null };
      proof_set?: undefined;
      purpose?: undefined;
      /** Script: the Merkle root of its receipts. */
      receipts_root: Id;
      salt?: undefined;
      /** Script: its bytecode. */
      script: Hex;
      /** Script: its arguments. */
      script_data: Hex;
      /** Script: the gas that it may use. */
      script_gas_limit: U64;
      storage_slots?: undefined;
      subsection_index?: undefined;
      subsections_number?: undefined;
      tx_pointer?: undefined;
      witness_index?: undefined;
      /** All but mint: signatures, bytecode and other attached data. */
      witnesses: Hex[];
    }
  | {
      kind: "create";
      amount?: undefined;
      asset_id?: undefined;
      blob_id?: undefined;
      bytecode_root?: undefined;
      checksum?: undefined;
      gas_price?: undefined;
      input_contract?: undefined;
      output_contract?: undefined;
      /** All but mint: its limits. */
      policies: { expiration: number | null; maturity: number | null; max_fee: U64 | null; owner: U64 | null; tip: U64 | null; witness_limit: U64 | null };
      proof_set?: undefined;
      purpose?: undefined;
      receipts_root?: undefined;
      /** Create: the salt of the contract's id. */
      salt: Id;
      script?: undefined;
      script_data?: undefined;
      script_gas_limit?: undefined;
      /** Create: the contract's first storage. */
      storage_slots: { key: Id; value: Id }[];
      subsection_index?: undefined;
      subsections_number?: undefined;
      tx_pointer?: undefined;
      /** Create, upload, blob, and sometimes upgrade: the witness that holds the content. */
      witness_index: number;
      /** All but mint: signatures, bytecode and other attached data. */
      witnesses: Hex[];
    }
  | {
      kind: "mint";
      /** Mint: the fees collected. */
      amount: U64;
      /** Mint: their asset. */
      asset_id: Id;
      blob_id?: undefined;
      bytecode_root?: undefined;
      checksum?: undefined;
      /** Mint: the block's gas price. */
      gas_price: U64;
      /** Mint: the collecting contract, before. */
      input_contract: { balance_root: Id; contract_id: Id; state_root: Id; tx_pointer: { height: number; tx_index: number }; utxo_id: Hex };
      /** Mint: the collecting contract, after. */
      output_contract: { balance_root: Id; input_index: number; state_root: Id };
      policies?: undefined;
      proof_set?: undefined;
      purpose?: undefined;
      receipts_root?: undefined;
      salt?: undefined;
      script?: undefined;
      script_data?: undefined;
      script_gas_limit?: undefined;
      storage_slots?: undefined;
      subsection_index?: undefined;
      subsections_number?: undefined;
      /** Mint: its own place in the chain. */
      tx_pointer: { height: number; tx_index: number };
      witness_index?: undefined;
      witnesses?: undefined;
    }
  | {
      kind: "upgrade";
      amount?: undefined;
      asset_id?: undefined;
      blob_id?: undefined;
      /** Upload, and sometimes upgrade: the bytecode's Merkle root. */
      bytecode_root?: Id;
      /** Sometimes upgrade: the hash of the new parameters. */
      checksum?: Id;
      gas_price?: undefined;
      input_contract?: undefined;
      output_contract?: undefined;
      /** All but mint: its limits. */
      policies: { expiration: number | null; maturity: number | null; max_fee: U64 | null; owner: U64 | null; tip: U64 | null; witness_limit: U64 | null };
      proof_set?: undefined;
      /** Upgrade: what it replaces. */
      purpose: "consensus_parameters" | "state_transition";
      receipts_root?: undefined;
      salt?: undefined;
      script?: undefined;
      script_data?: undefined;
      script_gas_limit?: undefined;
      storage_slots?: undefined;
      subsection_index?: undefined;
      subsections_number?: undefined;
      tx_pointer?: undefined;
      /** Create, upload, blob, and sometimes upgrade: the witness that holds the content. */
      witness_index?: number;
      /** All but mint: signatures, bytecode and other attached data. */
      witnesses: Hex[];
    }
  | {
      kind: "upload";
      amount?: undefined;
      asset_id?: undefined;
      blob_id?: undefined;
      /** Upload, and sometimes upgrade: the bytecode's Merkle root. */
      bytecode_root: Id;
      checksum?: undefined;
      gas_price?: undefined;
      input_contract?: undefined;
      output_contract?: undefined;
      /** All but mint: its limits. */
      policies: { expiration: number | null; maturity: number | null; max_fee: U64 | null; owner: U64 | null; tip: U64 | null; witness_limit: U64 | null };
      /** Upload: the part's Merkle proof. */
      proof_set: Id[];
      purpose?: undefined;
      receipts_root?: undefined;
      salt?: undefined;
      script?: undefined;
      script_data?: undefined;
      script_gas_limit?: undefined;
      storage_slots?: undefined;
      /** Upload: which part this is, from 0. */
      subsection_index: number;
      /** Upload: the number of parts. */
      subsections_number: number;
      tx_pointer?: undefined;
      /** Create, upload, blob, and sometimes upgrade: the witness that holds the content. */
      witness_index: number;
      /** All but mint: signatures, bytecode and other attached data. */
      witnesses: Hex[];
    }
  | {
      kind: "blob";
      amount?: undefined;
      asset_id?: undefined;
      /** Blob: its id. */
      blob_id: Id;
      bytecode_root?: undefined;
      checksum?: undefined;
      gas_price?: undefined;
      input_contract?: undefined;
      output_contract?: undefined;
      /** All but mint: its limits. */
      policies: { expiration: number | null; maturity: number | null; max_fee: U64 | null; owner: U64 | null; tip: U64 | null; witness_limit: U64 | null };
      proof_set?: undefined;
      purpose?: undefined;
      receipts_root?: undefined;
      salt?: undefined;
      script?: undefined;
      script_data?: undefined;
      script_gas_limit?: undefined;
      storage_slots?: undefined;
      subsection_index?: undefined;
      subsections_number?: undefined;
      tx_pointer?: undefined;
      /** Create, upload, blob, and sometimes upgrade: the witness that holds the content. */
      witness_index: number;
      /** All but mint: signatures, bytecode and other attached data. */
      witnesses: Hex[];
    }
);

/** A change to the set of unspent outputs. Those that a mint makes for the fee contract are left out. */
export type Utxo = {
  /** The block's id. */
  block_id: Id;
  /** Spent or created. */
  event: "spent" | "created";
  /** The block's height. */
  height: number;
  /** The input's index when spent, the output's when created. */
  index: number;
  /** A coin's owner, a message's recipient, or the contract. */
  owner: Id;
  /** The revision of this record's schema. */
  schema: number;
  /** How the transaction ended. A failed one still spends and creates what is listed. */
  status: "success" | "failure";
  /** The block's time, in Unix seconds. */
  time: number;
  /** The transaction's id. */
  tx_id: Id;
  /** The transaction's place in the block. */
  tx_index: number;
} & (
  | {
      kind: "coin";
      /** Coin, message: its value. */
      amount: U64;
      /** Coin: its asset. */
      asset_id: Id;
      nonce?: undefined;
      sender?: undefined;
      /** Coin, contract: the same when it is created and when it is spent. */
      utxo_id: Hex;
    }
  | {
      kind: "message";
      /** Coin, message: its value. */
      amount: U64;
      asset_id: null;
      /** Message: its nonce. */
      nonce: Id;
      /** Message: who sent it. */
      sender: Id;
      utxo_id?: undefined;
    }
  | {
      kind: "contract";
      amount?: undefined;
      asset_id: null;
      nonce?: undefined;
      sender?: undefined;
      /** Coin, contract: the same when it is created and when it is spent. */
      utxo_id: Hex;
    }
);

/** Each stream's record. */
export interface Records {
  blocks: Block;
  identifiers: Identifier;
  inputs: Input;
  logs: Log;
  outputs: Output;
  receipts: Receipt;
  transactions: Transaction;
  utxos: Utxo;
}

/** What each stream can be filtered by. */
export interface Filters {
  blocks: Record<string, never>;
  identifiers: {
    /** The transaction's place in the block. */
    tx_index?: Values<number | bigint | string>;
    /** The transaction's id. */
    tx_id?: Values<string>;
    /** What the id names. */
    kind?: Values<"address" | "asset" | "contract" | "predicate" | "script">;
    /** The id. A predicate's is its address, and a script's is the SHA-256 of its bytecode. */
    id?: Values<string>;
  };
  inputs: {
    /** The transaction's place in the block. */
    tx_index?: Values<number | bigint | string>;
    /** The transaction's id. */
    tx_id?: Values<string>;
    /** The input's place in the transaction. */
    index?: Values<number | bigint | string>;
    /** What it brings. */
    kind?: Values<"coin" | "contract" | "message">;
    /** A coin's owner, the contract, or a message's recipient. */
    owner?: Values<string>;
    /** Coin: its asset. */
    asset_id?: Values<string>;
  };
  logs: {
    /** The transaction's place in the block. */
    tx_index?: Values<number | bigint | string>;
    /** The transaction's id. */
    tx_id?: Values<string>;
    /** The receipt's place in the transaction. */
    index?: Values<number | bigint | string>;
    /** How the transaction ended. What a failed one logged did not happen. */
    status?: Values<"success" | "failure">;
    /** The contract that logged it; zeros for the script itself. */
    contract_id?: Values<string>;
    /** Register B, where Sway puts the event's type. */
    log_id?: Values<number | bigint | string>;
  };
  outputs: {
    /** The transaction's place in the block. */
    tx_index?: Values<number | bigint | string>;
    /** The transaction's id. */
    tx_id?: Values<string>;
    /** The output's place in the transaction. */
    index?: Values<number | bigint | string>;
    /** What it leaves behind. */
    kind?: Values<"coin" | "change" | "variable" | "contract" | "contract_created">;
    /** Who receives the coins, or the contract. */
    owner?: Values<string>;
    /** Coin, change, variable: the coins' asset. */
    asset_id?: Values<string>;
  };
  receipts: {
    /** The transaction's place in the block. */
    tx_index?: Values<number | bigint | string>;
    /** The transaction's id. */
    tx_id?: Values<string>;
    /** The receipt's place in the transaction. */
    index?: Values<number | bigint | string>;
    /** How the transaction ended. What a failed one did was undone. */
    status?: Values<"success" | "failure">;
    /** What happened. */
    kind?: Values<"call" | "return" | "return_data" | "panic" | "revert" | "log" | "log_data" | "transfer" | "transfer_out" | "script_result" | "message_out" | "mint" | "burn">;
    /** All but script_result: the executing contract (zeros for the script itself), or a message's sender. */
    from?: Values<string>;
    /** Call, transfer, transfer_out, message_out: the contract, address or recipient. */
    to?: Values<string>;
    /** Call, transfer, transfer_out, mint, burn: the asset moved, or the one that a mint or burn derives from `from` and `sub_id`. */
    asset_id?: Values<string>;
  };
  transactions: {
    /** Its place in the block, from 0. */
    tx_index?: Values<number | bigint | string>;
    /** Its id. */
    tx_id?: Values<string>;
    /** What it does. */
    kind?: Values<"script" | "create" | "mint" | "upgrade" | "upload" | "blob">;
    /** How it ended. */
    status?: Values<"success" | "failure">;
  };
  utxos: {
    /** The transaction's place in the block. */
    tx_index?: Values<number | bigint | string>;
    /** The transaction's id. */
    tx_id?: Values<string>;
    /** The input's index when spent, the output's when created. */
    index?: Values<number | bigint | string>;
    /** Spent or created. */
    event?: Values<"spent" | "created">;
    /** What it is. */
    kind?: Values<"coin" | "message" | "contract">;
    /** A coin's owner, a message's recipient, or the contract. */
    owner?: Values<string>;
    /** Coin: its asset. */
    asset_id?: Values<string>;
  };
}

export const API_VERSION = "0.1";

/** The tokens that follow the height in each stream's keys, in order, each with its form or its kinds. */
export const TOKENS: Record<keyof Records, Record<string, "decimal" | "id" | "id or none" | string[]>> = {
  blocks: {
  },
  identifiers: {
    tx_index: "decimal",
    tx_id: "id",
    kind: ["address","asset","contract","predicate","script"],
    id: "id",
  },
  inputs: {
    tx_index: "decimal",
    tx_id: "id",
    index: "decimal",
    kind: ["coin","contract","message"],
    owner: "id",
    asset_id: "id or none",
  },
  logs: {
    tx_index: "decimal",
    tx_id: "id",
    index: "decimal",
    status: ["success","failure"],
    contract_id: "id",
    log_id: "decimal",
  },
  outputs: {
    tx_index: "decimal",
    tx_id: "id",
    index: "decimal",
    kind: ["coin","change","variable","contract","contract_created"],
    owner: "id",
    asset_id: "id or none",
  },
  receipts: {
    tx_index: "decimal",
    tx_id: "id",
    index: "decimal",
    status: ["success","failure"],
    kind: ["call","return","return_data","panic","revert","log","log_data","transfer","transfer_out","script_result","message_out","mint","burn"],
    from: "id or none",
    to: "id or none",
    asset_id: "id or none",
  },
  transactions: {
    tx_index: "decimal",
    tx_id: "id",
    kind: ["script","create","mint","upgrade","upload","blob"],
    status: ["success","failure"],
  },
  utxos: {
    tx_index: "decimal",
    tx_id: "id",
    index: "decimal",
    event: ["spent","created"],
    kind: ["coin","message","contract"],
    owner: "id",
    asset_id: "id or none",
  },
};
