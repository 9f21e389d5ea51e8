import { randomUUID } from 'node:crypto';
import { chmod, lstat, mkdir, realpath, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { z } from 'zod';
import { pause } from '../../common/time.js';
import { errnoOf, ifAbsent, makeFolder, readJson, writeOnce } from '../../pod-dir/files.js';
import {
  type CreatedVolume,
  type Owner,
  ProviderError,
  type VolumeRef,
  type VolumeRequest,
} from '../../provider/index.js';
import { addHolder, countHolders } from '../images/holders.js';
import { confirmStore, openStore, type VolumeFolders } from './marker.js';
import { removeFolder } from './remove-folder.js';

const RECORD = 'volume.json';
const DATA = 'data';
const HOLDERS = 'holders';
const DRAFTS = '.new';
const TRASH = '.trash';
/** How long `delete` waits for the removal, which goes on without it. */
const REMOVAL_WAIT_MS = 2000;
const PARALLEL_REMOVALS = 4;
const NAME = /^\w[\w-]{0,63}$/;

const recordSchema = z.object({ uid: z.string(), owner: z.object({ node: z.string(), cluster: z.string() }) });

/** A handle names the folder of volumes too, so that no other folder can answer for it. */
function parseHandle(handle: string): { storeId: string; uid: string } {
  const [storeId = '', uid = '', ...rest] = handle.split('/');
  if (NAME.test(storeId) && NAME.test(uid) && rest.length === 0) return { storeId, uid };
  throw new Error(`"${handle}" is not the handle of a volume that was made here`);
}

const exists = async (path: string): Promise<boolean> => (await lstat(path).catch(ifAbsent)) !== undefined;

/**
 * A folder for each claim, named by its UID. A volume appears by one rename and leaves by another,
 * so that processes can share the store without locks, and be killed at any point.
 */
export class VolumeStore {
  readonly #folders: VolumeFolders;
  readonly #root: string;
  /** Should the file system hang, it takes only one of Node's few threads. */
  readonly #inTurn = pLimit(1);
  readonly #removalSlot = pLimit(PARALLEL_REMOVALS);
  /** By UID, until `delete` has told how it ended. */
  readonly #removals = new Map<string, Promise<void>>();
  readonly #closed = new AbortController();

  constructor(folders: VolumeFolders) {
    this.#folders = folders;
    this.#root = folders.volumesDirectory;
  }

  create(claim: VolumeRequest, owner: Owner): Promise<CreatedVolume> {
    return this.#inTurn(async () => {
      const { uid } = claim;
      if (!NAME.test(uid)) throw new ProviderError('Rejected', `"${uid}" is not the UID of a claim`);
      const storeId = await openStore(this.#folders);
      const folder = join(this.#root, uid);
      if (!(await exists(folder))) await this.#make(claim, owner);
      await this.#confirmOurs(uid, owner);
      return { handle: `${storeId}/${uid}`, location: join(folder, DATA) };
    });
  }

  /** The real path of a volume's data, which is kept for as long as the file `holder` exists. It is never made anew. */
  hold(handle: string, holder: string): Promise<string> {
    return this.#inTurn(async () => {
      const { storeId, uid } = parseHandle(handle);
      await confirmStore(this.#root, storeId);
      const folder = join(await realpath(this.#root), uid);
      const data = join(folder, DATA);
      const isThere = (await realpath(data).catch(ifAbsent)) === data;
      if (isThere) await makeFolder(join(folder, HOLDERS));
      if (isThere && (await addHolder(join(folder, HOLDERS), holder))) return data;
      throw new Error(`its folder ${data} is missing or is a link: restore it, or delete the claim`);
    });
  }

  async delete(volume: VolumeRef, owner: Owner): Promise<void> {
    const doomed = await this.#inTurn(() => this.#moveToTrash(volume, owner));
    if (doomed === undefined) {
      this.#removals.delete(volume.uid);
      return;
    }
    const removal = this.#removals.get(volume.uid) ?? this.#removalSlot(removeFolder, doomed, this.#closed.signal);
    this.#removals.set(volume.uid, removal);
    const ended = new AbortController();
    const end = (): void => ended.abort();
    removal.then(end, end);
    await pause(REMOVAL_WAIT_MS, ended.signal);
    if (!ended.signal.aborted) throw new ProviderError('Waiting', 'its files are being removed');
    this.#removals.delete(volume.uid);
    await removal;
  }

  /** Stops the removals, which the next `delete` takes up again. */
  close(): void {
    this.#closed.abort(new Error('the provider is closed'));
  }

  async #make({ uid, namespace, name }: VolumeRequest, owner: Owner): Promise<void> {
    await makeFolder(join(this.#root, DRAFTS));
    const draft = join(this.#root, DRAFTS, randomUUID());
    await makeFolder(draft);
    try {
      await mkdir(join(draft, DATA));
      // Any user of a container may write. The folder above keeps other accounts out.
      const { mode } = await lstat(join(draft, DATA));
      await chmod(join(draft, DATA), mode | 0o777);
      await writeOnce(join(draft, RECORD), JSON.stringify({ uid, namespace, name, owner }));
      await rename(draft, join(this.#root, uid));
    } catch (error) {
      await rm(draft, { recursive: true, force: true });
      const wasOvertaken = errnoOf(error) === 'ENOTEMPTY' || errnoOf(error) === 'EEXIST';
      if (!wasOvertaken) throw error;
    }
  }

  async #confirmOurs(uid: string, owner: Owner): Promise<void> {
    const folder = join(this.#root, uid);
    const isFolder = (await lstat(folder)).isDirectory();
    const record = isFolder ? recordSchema.safeParse(await readJson(join(folder, RECORD))).data : undefined;
    if (record?.uid !== uid) throw new Error(`${folder} is left alone: it has no ${RECORD} for this volume`);
    if (record.owner.node !== owner.node || record.owner.cluster !== owner.cluster) {
      throw new Error(`${folder} is left alone: it was made for another node or cluster`);
    }
  }

  /** Gives what is left to remove, if anything is. */
  async #moveToTrash(volume: VolumeRef, owner: Owner): Promise<string | undefined> {
    const { storeId, uid } = parseHandle(volume.handle);
    if (uid !== volume.uid) throw new Error(`the handle ${volume.handle} is that of another volume`);
    await confirmStore(this.#root, storeId);
    const folder = join(this.#root, uid);
    const doomed = join(this.#root, TRASH, uid);
    if (!(await exists(doomed)) && (await exists(folder))) {
      await this.#confirmOurs(uid, owner);
      if ((await countHolders(join(folder, HOLDERS))) > 0) throw new ProviderError('Waiting', 'a pod still uses it');
      await makeFolder(join(this.#root, TRASH));
      await rename(folder, doomed);
    }
    if (await exists(doomed)) return doomed;
    // The mount may have gone since the first look.
    await confirmStore(this.#root, storeId);
    return undefined;
  }
}
