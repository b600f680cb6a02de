/** Two quick multiplicative hashes of 32 bits. Anyone can make keys collide, so a collision may cost only time. */
export function hashesOf(key: string): [number, number] {
  let [one, other] = [0x811c9dc5 | 0, 0x1b873593];
  for (let at = 0; at < key.length; at++) {
    const code = key.charCodeAt(at);
    one = Math.imul(one ^ code, 0x01000193);
    other = Math.imul(other + code, 0x9e3779b1) ^ (other >>> 15);
  }
  return [one ^ (one >>> 22), other];
}
