import { renameSync, writeFileSync } from 'node:fs';
import { mkdir, realpath, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { removeTree } from '../../pod-dir/remove-tree.js';
import { claim, type ClaimRelease } from '../host/claims.js';

/** The user's DIR. It may hold anything else, so only names that are plainly ours are ever removed. */
export class SandboxFolder {
  readonly #release: ClaimRelease;
  readonly factsFile: string;
  /** Kept from run to run. */
  readonly hostDir: string;
  /** Emptied at each start, and kept after the stop for its logs. */
  readonly stateDir: string;
  readonly logDir: string;

  private constructor(dir: string, release: ClaimRelease) {
    this.#release = release;
    this.factsFile = join(dir, 'sandbox.json');
    this.hostDir = join(dir, 'host');
    this.stateDir = join(dir, 'sandbox-state');
    this.logDir = join(this.stateDir, 'logs');
  }

  static async open(given: string): Promise<SandboxFolder> {
    await mkdir(given, { recursive: true });
    const dir = await realpath(given);
    const release = await claim(`sandbox ${dir}`);
    if (!release) throw new Error(`another sandbox is running in ${dir}: stop it, or choose another --dir`);
    const folder = new SandboxFolder(dir, release);
    try {
      await rm(folder.factsFile, { force: true });
      await removeTree(folder.stateDir);
      await mkdir(folder.logDir, { recursive: true, mode: 0o700 });
      await mkdir(folder.hostDir, { recursive: true });
      return folder;
    } catch (error) {
      release();
      throw error;
    }
  }

  /** Atomic, and synchronous so that two restarts cannot overtake each other. */
  publish(facts: object): void {
    const draft = join(this.stateDir, 'sandbox.json');
    writeFileSync(draft, `${JSON.stringify(facts, null, 2)}\n`);
    renameSync(draft, this.factsFile);
  }

  async close(): Promise<void> {
    await rm(this.factsFile, { force: true });
    this.#release();
  }
}
