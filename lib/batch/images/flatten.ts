import { createHash } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import type { Readable } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import { pipeline } from 'node:stream/promises';
import { pack, type Pack } from 'tar-stream';
import { messageOf } from '../../common/logger.js';
import type { Descriptor } from './digest.js';
import { FileTree, type TreeNode } from './file-tree.js';
import { entriesOf, type LayerEntry } from './layer.js';
import { checkUnpackedSize, UnusableImageError } from './limits.js';

// `apptainer build` writes to these paths of the unpacked root from outside, and follows links to the host's files.
const FOLDERS_IT_MAKES = ['/dev', '/proc', '/sys', '/etc', '/home', '/root', '/tmp', '/var', '/var/tmp'];
const PATHS_IT_FILLS = ['/.singularity.d', '/etc/hosts', '/etc/resolv.conf'];
const LINKS_IT_MAKES = ['/singularity', '/apptainer', '/environment', '/.run', '/.exec', '/.test', '/.shell'];

const NAMES_AT_A_TIME = 200;
/** The account must be able to read and remove a folder image. `--fix-perms` would take /tmp's sticky bit too. */
const OWNER_MAY = { folder: 0o700, file: 0o400 };
const EPOCH = new Date(0);

type NewHeader = Parameters<Pack['entry']>[0];
/** By layer, and by the index of a member in it: the paths that its content has in the end. */
type Survivors = Map<number, string[]>[];

function checkNotSparse({ header }: LayerEntry): void {
  if (!Object.keys(header.pax ?? {}).some((key) => key.startsWith('GNU.sparse.'))) return;
  throw new UnusableImageError('the image holds a sparse file, which is not supported');
}

async function readTree(layers: string[], maxBytes: number, signal: AbortSignal): Promise<FileTree> {
  const tree = new FileTree();
  let bytes = 0;
  const onBytes = (count: number): void => {
    bytes += count;
    checkUnpackedSize(bytes, maxBytes);
  };
  for (const [layer, file] of layers.entries()) {
    let index = 0;
    try {
      for await (const entry of entriesOf(file, signal, onBytes)) {
        checkNotSparse(entry);
        tree.apply(entry.header, { layer, index });
        index += 1;
      }
    } catch (error) {
      if (error instanceof UnusableImageError) throw error;
      throw new Error(`layer ${layer + 1} cannot be unpacked: ${messageOf(error)}`, { cause: error });
    }
  }
  return tree;
}

function makeSafeToConvert(tree: FileTree): void {
  for (const path of FOLDERS_IT_MAKES) tree.confineFolder(path);
  for (const path of PATHS_IT_FILLS) tree.remove(path);
  for (const path of LINKS_IT_MAKES) if (tree.typeOf(path) === 'symlink') tree.remove(path);
}

/** Devices are left out: an ordinary account cannot make them, and each container gets its own `/dev`. */
function headerOf(name: string, node: TreeNode): NewHeader | undefined {
  if (node.type === 'directory')
    return { name, type: node.type, mode: node.mode | OWNER_MAY.folder, mtime: node.mtime };
  if (node.type === 'symlink') return { name, type: node.type, mode: 0o777, linkname: node.target };
  return node.type === 'fifo' ? { name, type: node.type, mode: node.mode } : undefined;
}

function addEmpty(archive: Pack, header: NewHeader): Promise<void> {
  return new Promise((resolve, reject) => {
    const done = (error?: Error | null): void => (error ? reject(error) : resolve());
    archive.entry({ ...header, mtime: header.mtime ?? EPOCH }, done).on('error', reject);
  });
}

async function addNames(archive: Pack, tree: FileTree): Promise<Survivors> {
  const survivors: Survivors = [];
  await addEmpty(archive, { name: './', type: 'directory', mode: 0o755 });
  let count = 0;
  for (const [path, node] of tree.walk()) {
    count += 1;
    // Nothing here waits for the disk, so the process would answer no one meanwhile.
    if (count % NAMES_AT_A_TIME === 0) await setImmediate();
    const header = headerOf(path, node);
    if (header) await addEmpty(archive, header);
    if (node.type !== 'file') continue;
    const { layer, index } = node.origin;
    survivors[layer] ??= new Map();
    const paths = survivors[layer].get(index) ?? [];
    paths.push(path);
    survivors[layer].set(index, paths);
  }
  return survivors;
}

async function addContents(archive: Pack, layer: string, paths: Survivors[number], signal: AbortSignal): Promise<void> {
  let index = 0;
  for await (const entry of entriesOf(layer, signal)) {
    const [name, ...links] = paths.get(index) ?? [];
    index += 1;
    if (name === undefined) continue;
    const { size, mtime } = entry.header;
    const mode = entry.header.mode | OWNER_MAY.file;
    await pipeline(entry, archive.entry({ name, type: 'file', size, mode, mtime }));
    for (const link of links) await addEmpty(archive, { name: link, type: 'link', linkname: name, mode, mtime });
  }
}

async function fill(archive: Pack, tree: FileTree, layers: string[], signal: AbortSignal): Promise<void> {
  const survivors = await addNames(archive, tree);
  for (const [index, layer] of layers.entries()) {
    const paths = survivors[index];
    if (paths) await addContents(archive, layer, paths, signal);
  }
  archive.finalize();
}

/**
 * Merges an image's layers into one plain archive, in which root owns every file and no path leads through a link.
 * Every release of Apptainer unpacks that alike. Nothing is written until the image is known to fit `maxBytes`.
 */
export async function flatten(
  layers: string[],
  file: string,
  maxBytes: number,
  signal: AbortSignal,
): Promise<Descriptor> {
  const tree = await readTree(layers, maxBytes, signal);
  makeSafeToConvert(tree);
  const archive = pack();
  const hash = createHash('sha256');
  let size = 0;
  async function* measure(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    for await (const chunk of chunks) {
      hash.update(chunk);
      size += chunk.length;
      yield chunk;
    }
  }
  const output = createWriteStream(file, { highWaterMark: 2 ** 20 });
  const writing = pipeline(archive as unknown as Readable, measure, output, { signal });
  fill(archive, tree, layers, signal).catch((error: unknown) => archive.destroy(error as Error));
  await writing;
  return { mediaType: 'application/vnd.oci.image.layer.v1.tar', digest: `sha256:${hash.digest('hex')}`, size };
}
