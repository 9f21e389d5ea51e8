import { execFile } from 'node:child_process';
import { mkdir, readFile, rename, rm, statfs, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { findTool, launchCli } from '../support/index.js';

const run = promisify(execFile);

const DISK_SIZE = '128m';

const squeueWrapper = (real, modeFile) => `#!/bin/sh
mode=$(cat '${modeFile}' 2>/dev/null) || exec '${real}' "$@"
table=$('${real}' "$@") || exit
case $mode in
  empty) printf '%s\\n' "$table" | head -n 1 ;;
  lines) printf '%s\\n' "$table" | head -n $(( $(printf '%s\\n' "$table" | wc -l) / 2 + 1 )) ;;
  bytes) printf '%s\\n' "$table" | head -c $(( \${#table} / 2 )) ;;
esac
`;

/** The parts of a site that the chaos run can damage. Each method begins a fault, and gives what ends it. */
export class FaultySite {
  #dir;
  #disk;
  #modeFile;

  /** `ownsMounts` says that this process has a mount namespace to itself, and so may have a disk that it can fill. */
  constructor(dir, ownsMounts) {
    this.#dir = dir;
    this.#disk = join(dir, 'disk');
    this.#modeFile = join(dir, 'squeue-mode');
    this.directory = join(this.#disk, 'podferry');
    this.hasOwnDisk = ownsMounts;
  }

  /** Gives the provider's options. */
  async prepare() {
    const squeue = join(this.#dir, 'squeue');
    await mkdir(this.#disk);
    if (this.hasOwnDisk) await run('mount', ['-t', 'tmpfs', '-o', `size=${DISK_SIZE}`, 'chaos', this.#disk]);
    await mkdir(this.directory);
    await writeFile(squeue, squeueWrapper(await findTool('squeue'), this.#modeFile), { mode: 0o755 });
    return { directory: this.directory, commands: { squeue } };
  }

  /** Keeps what the disk holds, for a look afterwards. */
  async close() {
    if (!this.hasOwnDisk) return;
    await run('cp', ['-a', this.#disk, `${this.#disk}-at-end`]).catch(() => undefined);
    await run('umount', ['--lazy', this.#disk]);
  }

  /** `mode` is `empty`, or where to cut each answer: between `lines` or `bytes`. */
  async bendSqueue(mode) {
    await writeFile(`${this.#modeFile}.new`, mode);
    await rename(`${this.#modeFile}.new`, this.#modeFile);
    return () => rm(this.#modeFile, { force: true });
  }

  async takeFolderAway() {
    const { directory } = this;
    await rename(directory, `${directory}.away`);
    await symlink(`${directory}.nowhere`, directory);
    return async () => {
      await rm(directory);
      await rename(`${directory}.away`, directory);
    };
  }

  async fillDisk() {
    const filler = join(this.#disk, 'filler');
    const { bavail, bsize } = await statfs(this.#disk);
    await writeFile(filler, Buffer.alloc(bavail * bsize + bsize)).catch((error) => {
      if (error.code !== 'ENOSPC') throw error;
    });
    return () => rm(filler);
  }

  /** It takes effect when the executor next starts. */
  async mistypeDirectory(stateDir) {
    const file = join(stateDir, 'executor.json');
    const replace = async (text) => {
      await writeFile(`${file}.new`, text);
      await rename(`${file}.new`, file);
    };
    const right = await readFile(file, 'utf8');
    await replace(right.replace(JSON.stringify(this.directory), JSON.stringify(`${this.directory}-typo`)));
    return () => replace(right);
  }

  /** A second process under the node's name, with the same executor or with a backend of its own. */
  async startTwin(stateDir, logDir, hasOwnBackend) {
    const { node, provider } = JSON.parse(await readFile(join(stateDir, 'node.json'), 'utf8'));
    const file = join(this.#dir, 'twin.json');
    const settings = { ...node, server: { ...node.server, port: 0, healthPort: 0 } };
    await writeFile(
      file,
      JSON.stringify({ node: settings, provider: hasOwnBackend ? { module: 'memory' } : provider }),
    );
    const twin = launchCli(['node', '--config', file]);
    const kill = () => twin.kill('SIGKILL');
    process.once('exit', kill);
    return async () => {
      const hasFailed = twin.hasExited;
      process.off('exit', kill);
      kill();
      await twin.exited;
      await writeFile(join(logDir, 'twin.log'), twin.output, { flag: 'a' });
      if (hasFailed) throw new Error(`the twin node ended by itself: ${twin.output}`);
    };
  }
}
