import { open, rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { coalesce } from '../../common/coalesce.js';
import { messageOf } from '../../common/logger.js';
import {
  ifAbsent,
  ifDamaged,
  READ_AT_ONCE,
  readJson,
  readText,
  writeAtomically,
  writeOnce,
} from '../../pod-dir/files.js';
import type { Cause } from '../../provider/index.js';
import type { BatchJob } from '../batch-system.js';
import type { Ending, StoredState } from '../job/state.js';
import type { PodDirectory } from './pod-directory.js';

/** What the pod last showed, so that the next executor shows the same. It decides nothing. */
export interface Shown {
  job?: BatchJob;
  /** Why it has no job yet. */
  reason?: string;
}

/** All that a pod's directory says of its progress. */
export interface Snapshot extends StoredState {
  /** The mark of the submission that was begun, if any. */
  mark?: string;
  shown: Shown;
  /** Set if the runner's status cannot be read. */
  damage?: Cause;
}

const OUTPUT_BYTES = 2000;

/** What a `BatchProvider` keeps in a pod's directory. A damaged file counts as none, and is learnt again. */
export class JobFiles {
  readonly #directory: PodDirectory;
  #shown: Shown = {};
  readonly #writeShown = coalesce(() => writeAtomically(this.#path('shown'), JSON.stringify(this.#shown)));

  constructor(directory: PodDirectory) {
    this.#directory = directory;
  }

  get output(): string {
    return join(this.#directory.path, 'job.out');
  }

  /** The contents, which can be believed: it throws if the store is away. */
  async snapshot(): Promise<Snapshot> {
    await this.#directory.requireStore();
    const contents = await this.contents();
    await this.#directory.requireStore();
    return contents;
  }

  /** Reads one file at a time, so that a hung directory keeps only one thread. */
  async contents(): Promise<Snapshot> {
    const directory = this.#directory;
    let damage: Cause | undefined;
    const claim = await directory.claimant();
    const status = await directory.status().catch((error: unknown) => {
      damage = { reason: 'StorageUnavailable', message: messageOf(error) };
      return ifDamaged(error);
    });
    const mark = await readText(this.#path('submission'));
    const id = await this.#read<string>('job');
    const retired = (await this.#read<string[]>('retired')) ?? [];
    const ending = await this.#read<Ending>('ending');
    const shown = (await this.#read<Shown>('shown')) ?? {};
    const isClaimed = claim?.by === 'runner';
    return { isSubmissionBegun: mark !== undefined, mark, id, retired, isClaimed, status, ending, shown, damage };
  }

  /** Never negative, though the file system's clock may be ahead. */
  async submissionAgeMs(): Promise<number> {
    const stats = await stat(this.#path('submission')).catch(ifAbsent);
    return stats ? Math.max(0, Date.now() - stats.mtimeMs) : 0;
  }

  /** False if another submission was begun first. While the mark exists, a job may exist. */
  async beginSubmission(mark: string): Promise<boolean> {
    return (await writeOnce(this.#path('submission'), mark, { sync: false })) === mark;
  }

  /** For a submission that is known to have made no job. */
  async forgetSubmission(mark: string): Promise<void> {
    if ((await readText(this.#path('submission'))) === mark) await rm(this.#path('submission'), { force: true });
  }

  saveJobId(id: string): Promise<void> {
    return writeAtomically(this.#path('job'), JSON.stringify(id));
  }

  /** Sets aside jobs that ran nothing, so that another can be submitted. */
  async retire(ids: string[]): Promise<void> {
    await writeAtomically(this.#path('retired'), JSON.stringify(ids), { sync: true });
    for (const path of [this.output, this.#path('job'), this.#path('submission')]) await rm(path, { force: true });
  }

  /** Gives the ending that was saved first, so that two executors tell the same. */
  async saveEnding(ending: Ending): Promise<Ending> {
    return JSON.parse(await writeOnce(this.#path('ending'), JSON.stringify(ending))) as Ending;
  }

  /** In the background. If it fails, the next executor only writes the pod's status once more. */
  saveShown(shown: Shown): void {
    this.#shown = shown;
    this.#writeShown().catch(() => undefined);
  }

  /** The end of the job's own output, or `undefined` if the job made no such file. */
  async readOutput(): Promise<string | undefined> {
    const file = await this.#directory.confirm(() => open(this.output, READ_AT_ONCE).catch(ifAbsent));
    if (!file) return undefined;
    try {
      const position = Math.max(0, (await file.stat()).size - OUTPUT_BYTES);
      const { buffer, bytesRead } = await file.read(Buffer.alloc(OUTPUT_BYTES), 0, OUTPUT_BYTES, position);
      return buffer.toString('utf8', 0, bytesRead).trim();
    } finally {
      await file.close();
    }
  }

  #read<T>(name: string): Promise<T | undefined> {
    return readJson<T>(this.#path(name)).catch(ifDamaged);
  }

  #path(name: string): string {
    return join(this.#directory.path, `${name}.json`);
  }
}
