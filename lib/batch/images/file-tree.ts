import { posix } from 'node:path';
import type { Header } from 'tar-stream';
import { checkFileCount, UnusableImageError } from './limits.js';

/** The member of a layer that holds a file's content. Hard links share it. */
export interface Origin {
  layer: number;
  index: number;
}

interface Folder {
  type: 'directory';
  /** The last layer that wrote to it or below it. */
  layer: number;
  mode: number;
  mtime?: Date;
  children: Map<string, TreeNode>;
}

export type TreeNode =
  | Folder
  | { type: 'file'; layer: number; origin: Origin }
  | { type: 'symlink'; layer: number; target: string }
  | { type: 'fifo'; layer: number; mode: number }
  | { type: 'device'; layer: number };

/** A folder, and its path with no link in it. */
interface Place {
  folder: Folder;
  path: string;
}

const WHITEOUT = '.wh.';
const OPAQUE = '.wh..wh..opq';
const MOST_LINKS = 255;
const LONGEST_PATH = 4096;
/** With the limit on files, this bounds the memory that the tree takes. */
const MOST_NAME_BYTES = 256 * 2 ** 20;

const newFolder = (layer: number): Folder => ({ type: 'directory', layer, mode: 0o755, children: new Map() });

const malformed = (path: string, fault: string): Error =>
  new UnusableImageError(`the image's ${JSON.stringify(path.slice(0, 200))} ${fault}`);

/** Removes what lower layers put at a name, and keeps what this one did. */
function hide(parent: Folder, name: string, layer: number): void {
  const node = parent.children.get(name);
  if (node && node.layer < layer) parent.children.delete(name);
  else if (node?.type === 'directory') hideContent(node, layer);
}

function hideContent(folder: Folder, layer: number): void {
  for (const name of folder.children.keys()) hide(folder, name, layer);
}

/** The names in an image, as containerd leaves them after laying each layer over the last. It touches no disk. */
export class FileTree {
  readonly #root = newFolder(0);
  #layer = 0;
  #files = 0;
  #nameBytes = 0;

  apply(header: Header, origin: Origin): void {
    const { dir, base } = posix.parse(posix.resolve('/', header.name));
    this.#layer = origin.layer;
    this.#count(header.name.length + (header.linkname ?? '').length);
    if (base === '') return;
    const { folder } = this.#enter(dir);
    if (base === OPAQUE) hideContent(folder, origin.layer);
    else if (base.startsWith(WHITEOUT)) hide(folder, base.slice(WHITEOUT.length), origin.layer);
    else folder.children.set(base, this.#nodeFor(header, origin, folder.children.get(base)));
  }

  typeOf(path: string): TreeNode['type'] | undefined {
    return this.#find(path)?.type;
  }

  remove(path: string): void {
    this.#enter(posix.dirname(path)).folder.children.delete(posix.basename(path));
  }

  /** Makes the path a folder, or a link that leads straight to one even for a program outside the image. */
  confineFolder(path: string): void {
    const node = this.#find(path);
    const parent = this.#enter(posix.dirname(path));
    try {
      const destination = this.#enter(path).path;
      if (node?.type === 'symlink') node.target = posix.relative(parent.path, destination) || '.';
    } catch (error) {
      if (!(error instanceof UnusableImageError)) throw error;
      parent.folder.children.set(posix.basename(path), newFolder(this.#layer));
    }
  }

  /** Every node with its relative path, each folder before what it holds. */
  *walk(folder = this.#root, prefix = ''): Generator<[string, TreeNode]> {
    for (const [name, node] of folder.children) {
      yield [prefix + name, node];
      if (node.type === 'directory') yield* this.walk(node, `${prefix}${name}/`);
    }
  }

  #find(path: string): TreeNode | undefined {
    const { dir, base } = posix.parse(posix.resolve('/', path));
    return this.#enter(dir).folder.children.get(base);
  }

  #nodeFor(header: Header, origin: Origin, before: TreeNode | undefined): TreeNode {
    const { layer } = origin;
    const { name, type, mode, mtime } = header;
    const target = header.linkname ?? '';
    switch (type) {
      case 'file':
      case 'contiguous-file':
        return { type: 'file', layer, origin };
      case 'directory':
        return { ...(before?.type === 'directory' ? before : newFolder(layer)), layer, mode, mtime };
      case 'symlink':
        if (target === '') throw malformed(name, 'is a link without a target');
        return { type, layer, target };
      case 'link': {
        const original = this.#find(target);
        if (!original || original.type === 'directory') throw malformed(name, 'is a hard link to no file');
        return { ...original, layer };
      }
      case 'fifo':
        return { type, layer, mode };
      case 'character-device':
      case 'block-device':
        return { type: 'device', layer };
      default:
        throw malformed(name, 'is a kind of file that is not supported');
    }
  }

  /** Follows links as if the image were the whole file system, and makes the folders that are missing. */
  #enter(path: string): Place {
    const root = { folder: this.#root, path: '/' };
    const trail: Place[] = [];
    const names = path.split('/').reverse();
    let links = 0;
    for (let name = names.pop(); name !== undefined; name = names.pop()) {
      if (name === '..') trail.pop();
      if (name === '' || name === '.' || name === '..') continue;
      const here = trail.at(-1) ?? root;
      const node = here.folder.children.get(name) ?? this.#makeFolder(here.folder, name);
      if (node.type === 'symlink') {
        links += 1;
        if (links > MOST_LINKS) throw malformed(path, 'leads through a loop of links');
        if (node.target.startsWith('/')) trail.length = 0;
        names.push(...node.target.slice(0, LONGEST_PATH).split('/').reverse());
        continue;
      }
      if (node.type !== 'directory') throw malformed(path, 'is not a folder, but holds files');
      if (here.path.length + name.length > LONGEST_PATH) throw malformed(path, 'is too long a path');
      node.layer = this.#layer;
      trail.push({ folder: node, path: here === root ? `/${name}` : `${here.path}/${name}` });
    }
    return trail.at(-1) ?? root;
  }

  #makeFolder(parent: Folder, name: string): Folder {
    this.#count(name.length);
    const folder = newFolder(this.#layer);
    parent.children.set(name, folder);
    return folder;
  }

  #count(nameBytes: number): void {
    this.#files += 1;
    this.#nameBytes += nameBytes;
    checkFileCount(this.#files);
    if (this.#nameBytes > MOST_NAME_BYTES) throw new UnusableImageError("the image's file names are too long in all");
  }
}
