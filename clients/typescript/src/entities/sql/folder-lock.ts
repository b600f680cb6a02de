// Keeps a second process out of an embedded database's folder. PGlite has no lock of its own, and two of it would corrupt the files.
//
// The holder listens on a socket in the folder. The kernel stops that when the process dies, however it dies, and unlike
// a process id in a file, a socket means the same in every container that shares the folder.

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { chmod, mkdtemp, readdir, rm, symlink } from "node:fs/promises";
import { connect, createServer } from "node:net";
import type { Socket } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { secondWriter } from "./database.ts";

/** Whoever can connect can read the database. */
const OWNER_ONLY = 0o600;

export function isLock(name: string): boolean {
  return /^fuelcast-[\da-f]+\.lock$/.test(name);
}

/** A socket's path has at most about 100 bytes, so `work` is given a short link to the folder. */
async function byShortPath<Result>(folder: string, work: (link: string) => Promise<Result>): Promise<Result> {
  const links = await mkdtemp(join(tmpdir(), "fc"));
  try {
    await symlink(resolve(folder), join(links, "db"));
    return await work(join(links, "db"));
  } finally {
    await rm(links, { recursive: true });
  }
}

/** Null if the socket's process has ended. */
async function connectTo(path: string): Promise<Socket | null> {
  const socket = connect(path);
  try {
    await once(socket, "connect");
    return socket;
  } catch (error) {
    if (["ECONNREFUSED", "ENOENT", "ENOTSOCK"].includes((error as { code: string }).code)) return null;
    throw error;
  }
}

/** Connects to the process that holds the folder, if one does. */
export function connectToHolder(folder: string): Promise<Socket | null> {
  return byShortPath(folder, async (link) => {
    for (const name of (await readdir(folder)).filter(isLock)) {
      const socket = await connectTo(join(link, name));
      if (socket) return socket;
    }
    return null;
  });
}

/** Returns what releases the lock. Each process listens before it looks for others, so two can never both go on. */
export async function lockFolder(folder: string, onConnection: (socket: Socket) => void): Promise<() => Promise<void>> {
  const own = `fuelcast-${randomBytes(4).toString("hex")}.lock`;
  const server = createServer({ allowHalfOpen: true }, onConnection).unref();
  const release = async (): Promise<void> => {
    server.close();
    await rm(join(folder, own), { force: true });
  };
  try {
    await byShortPath(folder, async (link) => {
      await once(server.listen(join(link, own)), "listening");
      await chmod(join(folder, own), OWNER_ONLY);
      for (const other of (await readdir(folder)).filter((name) => isLock(name) && name !== own)) {
        const holder = await connectTo(join(link, other));
        if (holder?.destroy()) throw secondWriter(folder);
        await rm(join(folder, other), { force: true });
      }
    });
    return release;
  } catch (error) {
    await release();
    throw error;
  }
}
