import { IMAGE_MISSING } from '../../pod-dir/control/messages.js';
import { errnoOf, ifAbsent } from '../../pod-dir/files.js';
import { filesIn } from '../../pod-dir/list-files.js';
import type { PlannedImage } from '../../pod-dir/plan.js';
import { CannotCreate } from '../process/launcher.js';
import { statRealPath } from '../volumes/inside.js';

/** Time for a large pull. An image in a folder that compute nodes lack must not hold the allocation for days. */
const WAIT_MINUTES = 30;
/** Counting a large folder is work for a shared file system, so a count holds for this long. */
const COUNT_HOLDS_MS = 60 * 60_000;

async function countFiles(folder: string): Promise<number> {
  const paths = filesIn(folder);
  let files = 0;
  // A folder that is purged during the walk ends it, with too few files.
  while ((await paths.next().catch(ifAbsent))?.done === false) files += 1;
  return files;
}

function isPresent(path: string): boolean {
  try {
    statRealPath(path);
    return true;
  } catch (error) {
    if (errnoOf(error) !== 'ENOENT') throw error;
    return false;
  }
}

/**
 * A scratch file system may purge an image, or some of its files, while its job is queued. That must neither cost the
 * place in the queue, nor let the container run on what is left.
 */
export class ImageWatch {
  /** By path: when an image was first found wanting. */
  readonly #wantingSinceMs = new Map<string, number>();
  readonly #countedMs = new Map<string, number>();

  /** Throws unless the image is whole: at first so that the container waits, and in the end for good. */
  async check(image: PlannedImage): Promise<void> {
    const { path } = image;
    const fact = isPresent(path) ? await this.#lackOfFiles(image) : `The compute node finds no image at ${path}`;
    if (fact === undefined) return void this.#wantingSinceMs.delete(path);
    const sinceMs = this.#wantingSinceMs.get(path) ?? Date.now();
    this.#wantingSinceMs.set(path, sinceMs);
    if (Date.now() - sinceMs > WAIT_MINUTES * 60_000) throw new Error(fact);
    throw new CannotCreate(IMAGE_MISSING, `${fact}. The container waits up to ${WAIT_MINUTES} minutes for it`);
  }

  async #lackOfFiles({ path, content }: PlannedImage): Promise<string | undefined> {
    if (!content) return undefined;
    const countedMs = Math.max(content.countedMs, this.#countedMs.get(path) ?? 0);
    if (Date.now() - countedMs < COUNT_HOLDS_MS && !this.#wantingSinceMs.has(path)) return undefined;
    const files = await countFiles(path);
    if (files < content.files) return `The image at ${path} has only ${files} of its ${content.files} files`;
    this.#countedMs.set(path, Date.now());
    return undefined;
  }
}
