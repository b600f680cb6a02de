// Keeps a second process out of an embedded database's folder. PGlite has no lock of its own, and two of it would corrupt the files.
//
// The holder listens on a socket in the folder. The kernel stops that when the process dies, however it dies, and unlike
// a process id in a file, a socket means the same in every container that shares the folder.

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, readdir, rm, symlink } from "node:fs/promises";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { secondWriter } from "./database.ts";

export function isLock(name: string): boolean {
  return /^fuelcast-[\da-f]+\.lock$/.test(name);
}

async function isHeld(path: string): Promise<boolean> {
  const socket = connect(path);
  try {
    await once(socket, "connect");
    return true;
  } catch (error) {
    return !["ECONNREFUSED", "ENOENT", "ENOTSOCK"].includes((error as { code: string }).code);
  } finally {
    socket.destroy();
  }
}

/** Returns what releases the lock. Each process listens before it looks for others, so two can never both go on. */
export async function lockFolder(folder: string): Promise<() => Promise<void>> {
  const own = `fuelcast-${randomBytes(4).toString("hex")}.lock`;
  const server = createServer((socket) => socket.destroy()).unref();
  const release = async (): Promise<void> => {
    server.close();
    await rm(join(folder, own), { force: true });
  };
  // A socket's path has at most about 100 bytes, so the folder is reached through a short link.
  const links = await mkdtemp(join(tmpdir(), "fc"));
  try {
    await symlink(resolve(folder), join(links, "db"));
    await once(server.listen(join(links, "db", own)), "listening");
    for (const other of (await readdir(folder)).filter((name) => isLock(name) && name !== own)) {
      if (await isHeld(join(links, "db", other))) throw secondWriter(folder);
      await rm(join(folder, other), { force: true });
    }
    return release;
  } catch (error) {
    await release();
    throw error;
  } finally {
    await rm(links, { recursive: true });
  }
}
