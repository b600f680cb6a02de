// The linked package has a copy of its own, and a connection works only with the library that made it.
export default { resolve: { dedupe: ["@nats-io/nats-core"] }, server: { fs: { allow: ["../.."] } } };
