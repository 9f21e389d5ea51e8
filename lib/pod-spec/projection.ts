import type { VolumeFile } from '../provider/index.js';

export const DEFAULT_FILE_MODE = 0o644;

export type SourceKind = 'secret' | 'configmap';

/** The parts of a Secret or ConfigMap that hold its content. */
export interface Source {
  data?: Record<string, string> | null;
  binaryData?: Record<string, string> | null;
}

/** Where a pod's Secrets and ConfigMaps come from. */
export interface SourceReader {
  /** Undefined only for an optional source that is missing. `keys` are those that the caller will look for. */
  read(kind: SourceKind, ref: { name?: string; optional?: boolean }, keys?: string[]): Promise<Source | undefined>;
}

/** How a volume picks from its source. */
export interface Projection {
  items?: { key: string; path: string; mode?: number }[];
  optional?: boolean;
}

const decoded = (values: Source['data'], encoding: BufferEncoding): [string, Buffer][] =>
  Object.entries(values ?? {}).map(([key, value]) => [key, Buffer.from(value, encoding)]);

/** A watch gives all pods the same object, so they share its bytes too. */
const contents = new WeakMap<Source, Map<string, Buffer>>();

function contentOf(kind: SourceKind, source: Source): Map<string, Buffer> {
  const known = contents.get(source);
  if (known) return known;
  const data = decoded(source.data, kind === 'secret' ? 'base64' : 'utf8');
  const content = new Map([...decoded(source.binaryData, 'base64'), ...data]);
  contents.set(source, content);
  return content;
}

/**
 * The files that a Secret or ConfigMap gives a volume. Throws the kubelet's message for an item whose key is absent.
 */
export function projectFiles(
  kind: SourceKind,
  source: Source,
  { items, optional }: Projection,
  defaultMode = DEFAULT_FILE_MODE,
): VolumeFile[] {
  const bytes = contentOf(kind, source);
  if (!items?.length) return [...bytes].map(([path, data]) => ({ path, data, mode: defaultMode }));
  return items.flatMap(({ key, path, mode = defaultMode }) => {
    const data = bytes.get(key);
    if (data) return [{ path, data, mode }];
    if (optional) return [];
    throw new Error(
      kind === 'secret'
        ? `references non-existent secret key: ${key}`
        : `configmap references non-existent config key: ${key}`,
    );
  });
}
