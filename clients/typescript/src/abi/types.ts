// Follows an ABI's references from a logged type down to its last field.

export const MAX_DEPTH = 48;
const MAX_STEPS = 200_000;

/** The parts of the file that `forc build` writes which decoding needs. */
export interface Abi {
  specVersion: string;
  encodingVersion: string;
  concreteTypes: {
    type: string;
    concreteTypeId: string;
    metadataTypeId?: number | null;
    typeArguments?: string[] | null;
    aliasOf?: string | null;
  }[];
  metadataTypes: {
    type: string;
    metadataTypeId: number;
    components?: (Reference & { name: string })[] | null;
    typeParameters?: number[] | null;
    aliasOf?: number | null;
  }[];
  loggedTypes: { logId: string; concreteTypeId: string }[];
}

interface Reference {
  typeId: number | string;
  typeArguments?: Reference[] | null | undefined;
}

/** A type with its generics filled in. SurrealDB mirrors store a hash of its JSON, so its fields are fixed. */
export interface Type {
  name: string;
  given: Type[];
  parts: [name: string, type: Type][];
}

/** Returns a function from a concrete type's id to the type, which throws for one that is recursive or undeclared. */
export function resolverOf(abi: Abi): (concreteTypeId: string) => Type {
  const concrete = new Map(abi.concreteTypes.map((type) => [type.concreteTypeId, type]));
  const declared = new Map(abi.metadataTypes.map((type) => [type.metadataTypeId, type]));
  let steps = 0;
  const follow = (reference: Reference, around: Map<number, Type>, depth: number): Type => {
    const { typeId } = reference;
    // A type takes up to three references to reach.
    if (depth > 3 * MAX_DEPTH || ++steps > MAX_STEPS) throw new Error("its type is recursive, or too large");
    if (typeof typeId === "string") {
      const { type, metadataTypeId, typeArguments, aliasOf } = found(concrete.get(typeId));
      const target = aliasOf ?? metadataTypeId ?? undefined;
      if (target === undefined) return { name: type, given: [], parts: [] };
      return follow({ typeId: target, typeArguments: typeArguments?.map((id) => ({ typeId: id })) }, new Map(), depth + 1);
    }
    const argument = around.get(typeId);
    if (argument) return argument;
    const { type: name, components, typeParameters, aliasOf } = found(declared.get(typeId));
    const given = (reference.typeArguments ?? []).map((inner) => follow(inner, around, depth + 1));
    // A tuple or an array has no parameters of its own, and uses those of the type around it.
    const within = typeParameters && given.length > 0 ? new Map(typeParameters.map((id, at) => [id, found(given[at])])) : around;
    if (typeof aliasOf === "number") return follow({ typeId: aliasOf }, within, depth + 1);
    const parts = (components ?? []).map((part): Type["parts"][0] => [part.name, follow(part, within, depth + 1)]);
    return { name, given, parts };
  };
  return (typeId) => {
    steps = 0;
    return follow({ typeId }, new Map(), 0);
  };
}

export function found<T>(declaration: T | undefined): T {
  if (declaration === undefined) throw new Error("the ABI refers to a type that it does not declare");
  return declaration;
}
