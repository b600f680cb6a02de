// node proxy.js NODE_URL SECRET_KEY ABI_FILE TARGET…
//
// Deploys the SDK's compiled SRC-14 proxy, and sets its target to each of the ids. Then it gives up its
// ownership, and so fails to set one more. Writes the proxy's ABI, and prints its id.

import { rejects } from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { argv } from "node:process";
import { Provider, Src14OwnedProxy, Src14OwnedProxyFactory, Wallet, ZeroBytes32, bn } from "fuels";

const [url, key, abiFile, ...targets] = argv.slice(2);
const wallet = Wallet.fromPrivateKey(key, new Provider(`${url}/v1/graphql`));
writeFileSync(abiFile, JSON.stringify(Src14OwnedProxy.abi));

// Funded by hand: at a gas price of 0 the SDK would add no coin, and it sends nothing that fails in a dry run.
async function send(request) {
  request.addResources((await wallet.getCoins()).coins.slice(0, 1));
  Object.assign(request, { maxFee: bn(1e9), gasLimit: bn(1e6) });
  await (await wallet.sendTransaction(request, { estimateTxDependencies: false })).waitForResult();
}

const factory = new Src14OwnedProxyFactory(wallet);
factory.setConfigurableConstants({
  INITIAL_TARGET: { bits: ZeroBytes32 },
  INITIAL_OWNER: { Initialized: { Address: { bits: wallet.address.toB256() } } },
});
const { contractId, transactionRequest } = factory.createTransactionRequest({ salt: ZeroBytes32 });
await send(transactionRequest);

const { functions } = new Src14OwnedProxy(contractId, wallet);
const calls = [
  functions.initialize_proxy(),
  ...targets.map((bits) => functions.set_proxy_target({ bits })),
  functions.set_proxy_owner("Revoked"),
];
for (const call of calls) await send(await call.getTransactionRequest());
await rejects(send(await functions.set_proxy_target({ bits: ZeroBytes32 }).getTransactionRequest()), /NotOwner/);
console.log(contractId);
