import { open, rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { Cause } from '../provider/index.js';
import { ifAbsent, readJson, writeAtomically, writeOnce } from '../pod-dir/files.js';

/** How a pod ended, where the runner's own status does not tell all. */
export interface Ending {
  failure?: Cause;
}

const OUTPUT_BYTES = 2000;

/** What a `BatchProvider` keeps in a pod's directory. */
export class JobFiles {
  readonly #directory: string;

  constructor(directory: string) {
    this.#directory = directory;
  }

  get output(): string {
    return join(this.#directory, 'job.out');
  }

  /** The mark of the submission that was begun, if any. While it exists a job may exist. */
  submission(): Promise<string | undefined> {
    return readJson(this.#path('submission'));
  }

  /** Never negative, though the file system's clock may be ahead. */
  async submissionAgeMs(): Promise<number> {
    const stats = await stat(this.#path('submission')).catch(ifAbsent);
    return stats ? Math.max(0, Date.now() - stats.mtimeMs) : 0;
  }

  /** False if another submission was begun first. */
  async beginSubmission(mark: string): Promise<boolean> {
    return JSON.parse(await writeOnce(this.#path('submission'), JSON.stringify(mark))) === mark;
  }

  /** For a submission that is known to have made no job. */
  async forgetSubmission(mark: string): Promise<void> {
    if ((await this.submission()) === mark) await rm(this.#path('submission'), { force: true });
  }

  jobId(): Promise<string | undefined> {
    return readJson(this.#path('job'));
  }

  saveJobId(id: string): Promise<void> {
    return writeAtomically(this.#path('job'), JSON.stringify(id));
  }

  ending(): Promise<Ending | undefined> {
    return readJson(this.#path('ending'));
  }

  /** Gives the ending that was saved first, so that two executors tell the same. */
  async saveEnding(ending: Ending): Promise<Ending> {
    return JSON.parse(await writeOnce(this.#path('ending'), JSON.stringify(ending))) as Ending;
  }

  /** The end of the job's own output. */
  async readOutput(): Promise<string> {
    const file = await open(this.output).catch(ifAbsent);
    if (!file) return '';
    try {
      const position = Math.max(0, (await file.stat()).size - OUTPUT_BYTES);
      const { buffer, bytesRead } = await file.read(Buffer.alloc(OUTPUT_BYTES), 0, OUTPUT_BYTES, position);
      return buffer.toString('utf8', 0, bytesRead).trim();
    } finally {
      await file.close();
    }
  }

  #path(name: string): string {
    return join(this.#directory, `${name}.json`);
  }
}
