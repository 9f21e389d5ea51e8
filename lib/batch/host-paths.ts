import type { Stats } from 'node:fs';
import { lstat, mkdir, realpath, stat, writeFile } from 'node:fs/promises';
import { basename, dirname, isAbsolute, join, resolve } from 'node:path';
import { errnoOf, ifAbsent } from '../pod-dir/files.js';
import { ProviderError, type ResolvedPod } from '../provider/index.js';
import type { ClaimFolders } from './claims/claim-folders.js';
import type { StorageGuard } from './store/storage-guard.js';

/** What pods may and may not mount. */
export interface PathRules {
  allowed: string[];
  /** The provider's own folders, which hold every pod's secrets, images and volumes. */
  own: string[];
  /** The one of them that holds provisioned volumes. */
  volumes?: string;
  /** Where pods keep their scratch data. `$NAME` is a variable of a job. */
  scratch: string[];
}

/** Where a path leads. `missing` counts the last parts that do not exist yet. */
type Destination =
  { is: 'found'; path: string; missing: number } | { is: 'dangling' } | { is: 'closed' } | { is: 'away'; why: string };

const KINDS: Record<string, (info: Stats) => boolean> = {
  Directory: (info) => info.isDirectory(),
  File: (info) => info.isFile(),
  Socket: (info) => info.isSocket(),
  CharDevice: (info) => info.isCharacterDevice(),
  BlockDevice: (info) => info.isBlockDevice(),
};
/** Errors that tell of the path. Any other tells of the file system. */
const PATH_ERRORS = ['EACCES', 'EPERM', 'ELOOP', 'ENOTDIR', 'ENAMETOOLONG'];
const REAL_PATH_MS = 30_000;
const VARIABLE = /\$\{(\w+)\}|\$(\w+)/g;
/** Variables that are the same in a job as here. */
const ACCOUNT_VARIABLES = ['HOME', 'USER', 'LOGNAME'];

const isWithin = (path: string, folder: string): boolean => path === folder || path.startsWith(join(folder, '/'));
const notAllowed = (message: string): Error => new ProviderError('Rejected', message, { reason: 'PathNotAllowed' });
const notMounted = (message: string): Error => new ProviderError('Waiting', message, { reason: 'FailedMount' });

async function destinationOf(path: string): Promise<Destination> {
  try {
    const real = await realpath(path).catch(ifAbsent);
    if (real !== undefined) {
      // A mount whose server has died can still be resolved, but not looked at.
      await stat(real);
      return { is: 'found', path: real, missing: 0 };
    }
    if (await lstat(path).catch(ifAbsent)) return { is: 'dangling' };
  } catch (error) {
    const code = errnoOf(error) ?? 'an error';
    return PATH_ERRORS.includes(code) ? { is: 'closed' } : { is: 'away', why: `gives ${code}` };
  }
  const parent = await destinationOf(dirname(path));
  if (parent.is !== 'found') return parent;
  return { is: 'found', path: join(parent.path, basename(path)), missing: parent.missing + 1 };
}

/** Matches the names that one part of a scratch setting can have, in any job. */
function patternOf(part: string): RegExp {
  const pieces = part.split(/(\$\{\w+\}|\$\w+)/).map((piece) => {
    if (!piece.startsWith('$')) return piece.replace(/[^\w]/g, '\\$&');
    return /JOB_?ID/.test(piece) ? '\\d.*' : '.*';
  });
  return new RegExp(`^${pieces.join('')}$`);
}

/** Decides which paths of the shared file system pods may use. A folder that is away makes a pod wait, not fail. */
export class HostPaths {
  readonly #rules: PathRules;
  readonly #claims: ClaimFolders;
  readonly #guard: StorageGuard;
  /** The allowed folders that have existed. One that no longer does is away, and must not be made again. */
  readonly #seen = new Set<string>();
  readonly #realPaths = new Map<string, { path: string; until: number }>();

  constructor(rules: PathRules, claims: ClaimFolders, guard: StorageGuard) {
    this.#rules = { ...rules, allowed: rules.allowed.map((folder) => resolve(folder)) };
    this.#claims = claims;
    this.#guard = guard;
  }

  /** Notes a scratch folder that some pod is given. */
  addScratch(folder: string | undefined): void {
    if (folder !== undefined && !this.#rules.scratch.includes(folder)) this.#rules.scratch.push(folder);
  }

  /** The real path of an allowed one. Any other is `Rejected`, in words that say nothing of what is there. */
  async check(path: string, what: string): Promise<string> {
    if (!isAbsolute(path) || path.includes('\0')) throw this.#outside(path, what);
    const real = await this.#allowedDestination(resolve(path), what);
    for (const folder of this.#rules.own) {
      const own = await this.#realPathOf(resolve(folder));
      if (own === undefined) throw notMounted(`${what} ${path} must wait: ${folder} is away`);
      if (isWithin(real, own) || isWithin(own, real)) {
        throw notAllowed(`${what} ${path} is not allowed: it overlaps the folder in which pods and images are kept`);
      }
    }
    for (const scratch of this.#rules.scratch) {
      if (!(await this.#holdsScratch(real, scratch))) continue;
      throw notAllowed(`${what} ${path} is not allowed: it holds the scratch folders of other pods, in ${scratch}`);
    }
    return real;
  }

  /** The same for a path that must exist, and is waited for until it does. */
  async existing(path: string, what: string): Promise<string> {
    const real = await this.check(path, what);
    if (!(await stat(real).catch(ifAbsent))) throw notMounted(`${what} ${path} does not exist`);
    return real;
  }

  /** By volume name, the real path of each hostPath and claim, made if its type asks for that. */
  async ofVolumes(pod: ResolvedPod, holder: string): Promise<Record<string, string>> {
    const paths: [string, string][] = [];
    for (const volume of pod.volumes) {
      const prepare = (path: string, type: string): Promise<string> => this.#prepare(volume.name, path, type);
      if (volume.kind === 'hostPath') paths.push([volume.name, await prepare(volume.path, volume.type)]);
      if (volume.kind !== 'claim') continue;
      if (volume.source?.kind === 'created') await this.requireVolumes();
      paths.push([volume.name, await this.#claims.pathOf(pod.namespace, volume, { holder, prepare })]);
    }
    return Object.fromEntries(paths);
  }

  /** Throws while the folder of provisioned volumes hangs. */
  async requireVolumes(): Promise<void> {
    const { volumes } = this.#rules;
    if (volumes !== undefined && !(await this.#guard.answers(volumes))) throw notMounted(`${volumes} does not answer`);
  }

  async #locate(path: string): Promise<Destination> {
    return (await this.#guard.answers(path)) ? destinationOf(path) : { is: 'away', why: 'does not answer' };
  }

  /** Where a folder of the settings leads. While it is away, that is where it last led. */
  async #realPathOf(folder: string): Promise<string | undefined> {
    const known = this.#realPaths.get(folder);
    if (known && performance.now() < known.until) return known.path;
    const found = await this.#locate(folder);
    const path = found.is === 'found' ? found.path : found.is === 'closed' ? folder : known?.path;
    if (path !== undefined) this.#realPaths.set(folder, { path, until: performance.now() + REAL_PATH_MS });
    return path;
  }

  async #locateAllowed(folder: string, isKnownToAnswer: boolean): Promise<Destination> {
    const found = await (isKnownToAnswer ? destinationOf(folder) : this.#locate(folder));
    if (found.is === 'dangling') return { is: 'away', why: 'is a link that leads nowhere' };
    if (found.is !== 'found') return found;
    if (found.missing === 0) this.#seen.add(folder);
    return found.missing > 0 && this.#seen.has(folder) ? { is: 'away', why: 'is not there' } : found;
  }

  async #allowedDestination(path: string, what: string): Promise<string> {
    const { allowed } = this.#rules;
    const target = await this.#locate(path);
    // Those that it names come first, so that a pod does not wait for a folder that it has nothing to do with.
    const named = allowed.filter((folder) => isWithin(path, folder));
    if (target.is === 'away' && allowed.length > 0) throw notMounted(`${what} ${path} ${target.why}`);
    let obstacle: Error | undefined;
    for (const folder of [...named, ...allowed.filter((each) => !named.includes(each))]) {
      const found = await this.#locateAllowed(folder, named.includes(folder));
      if (found.is === 'found' && target.is === 'found' && isWithin(target.path, found.path)) return target.path;
      // A path that exists whole, and outside this folder, owes nothing to its being away.
      const mayLeadThere =
        named.includes(folder) || target.is === 'dangling' || (target.is === 'found' && target.missing > 0);
      if (found.is === 'away' && mayLeadThere) {
        obstacle ??= notMounted(`${what} ${path} must wait: the allowed folder ${folder} ${found.why}`);
      }
    }
    throw obstacle ?? this.#outside(path, what);
  }

  #outside(path: string, what: string): Error {
    const { allowed } = this.#rules;
    const rule =
      allowed.length === 0
        ? 'this site allows none (allowedFolders)'
        : `with links resolved, it must be under ${allowed.join(' or ')}`;
    return notAllowed(`${what} ${path} is not in an allowed folder: ${rule}`);
  }

  /** Whether a real path is a scratch folder, or lies above one. */
  async #holdsScratch(real: string, scratch: string): Promise<boolean> {
    const known = scratch.replace(VARIABLE, (whole, braced: string | undefined, bare: string) => {
      const name = braced ?? bare;
      return (ACCOUNT_VARIABLES.includes(name) ? process.env[name] : undefined) ?? whole;
    });
    // Only the compute node knows where such a one is, and the runner checks it there.
    if (!isAbsolute(known)) return false;
    const parts = resolve(known).split('/');
    const firstVariable = parts.findIndex((part) => part.includes('$'));
    const varying = firstVariable < 0 ? [] : parts.splice(firstVariable);
    const fixed = parts.join('/') || '/';
    const base = (await this.#realPathOf(fixed)) ?? fixed;
    if (isWithin(base, real)) return true;
    if (!isWithin(real, base)) return false;
    const below = real.slice(base.length).split('/').filter(Boolean);
    return below.length <= varying.length && below.every((name, i) => patternOf(varying[i] ?? '').test(name));
  }

  async #prepare(name: string, path: string, type: string): Promise<string> {
    const real = await this.check(path, `volume "${name}": hostPath`);
    if (!(await stat(real).catch(ifAbsent))) {
      // With no type, a kubelet leaves it to the runtime, which makes a folder.
      if (type === 'DirectoryOrCreate' || type === '') await mkdir(real, { recursive: true, mode: 0o755 });
      if (type === 'FileOrCreate') await writeFile(real, '', { flag: 'a', mode: 0o644 }).catch(ifAbsent);
    }
    const kind = type.replace(/OrCreate$/, '');
    const info = await stat(real).catch(ifAbsent);
    if (info && (KINDS[kind]?.(info) ?? true)) return real;
    const fault = `hostPath type check failed: ${path} is not a ${kind.toLowerCase()}`;
    throw notMounted(`MountVolume.SetUp failed for volume "${name}" : ${fault}`);
  }
}
