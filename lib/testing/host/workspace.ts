import { type ChildProcessByStdio, spawn } from 'node:child_process';
import { mkdtemp, realpath, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Writable } from 'node:stream';
import { fileURLToPath } from 'node:url';
import { claimPort, type ClaimRelease } from './claims.js';
import { Daemon } from './daemon.js';

const JANITOR = fileURLToPath(new URL('janitor.js', import.meta.url));

/** Socket paths end at 107 bytes, and slurm.conf has no quoting. */
const shortTmpdir = (): string => (/^[\w/.-]{1,40}$/.test(tmpdir()) ? tmpdir() : '/tmp');

/**
 * A private temporary folder with the daemons and ports that belong to it. All of it goes on `close`, or when this
 * process dies.
 */
export class Workspace {
  readonly #janitor: ChildProcessByStdio<Writable, null, null>;
  readonly #daemons = new Set<Daemon>();
  readonly #releases: ClaimRelease[] = [];
  readonly #swept: Promise<unknown>;

  private constructor(
    readonly dir: string,
    public logDir: string,
    janitor: ChildProcessByStdio<Writable, null, null>,
  ) {
    this.#janitor = janitor;
    this.#swept = new Promise((resolve) => janitor.on('exit', resolve).on('error', resolve));
    janitor.stdin.on('error', () => undefined);
  }

  /** Logs go to `logDir`, which outlives the workspace, or else into its own folder. */
  static async open(name: string, logDir?: string): Promise<Workspace> {
    const dir = await realpath(await mkdtemp(join(shortTmpdir(), `podferry-${name}-`)));
    const janitor = spawn(process.execPath, [JANITOR, dir], {
      cwd: '/',
      env: {},
      detached: true,
      stdio: ['pipe', 'ignore', 'ignore'],
    });
    return new Workspace(dir, logDir ?? dir, janitor);
  }

  /** Gives the workspace to `build`, and closes it if that fails. */
  async orClose<T>(build: (workspace: this) => Promise<T>): Promise<T> {
    try {
      return await build(this);
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  /** Writes a file that only its owner can read, and gives its path. */
  async write(name: string, content: string | Uint8Array): Promise<string> {
    const path = join(this.dir, name);
    await writeFile(path, content, { mode: 0o600 });
    return path;
  }

  async port(): Promise<number> {
    const { port, release } = await claimPort();
    this.#releases.push(release);
    return port;
  }

  start(name: string, program: string, args: string[], env?: NodeJS.ProcessEnv): Daemon {
    if (this.#janitor.stdin.writableEnded) throw new Error(`cannot start ${name}: its cluster has been stopped`);
    const daemon = Daemon.start({ name, program, args, env, cwd: this.dir, logFile: join(this.logDir, `${name}.log`) });
    const tell = (sign: string): unknown =>
      daemon.pid !== undefined && this.#janitor.stdin.writable && this.#janitor.stdin.write(`${sign}${daemon.pid}\n`);
    this.#daemons.add(daemon);
    tell('+');
    void daemon.ended.then(() => {
      this.#daemons.delete(daemon);
      tell('-');
    });
    return daemon;
  }

  /** Kills what still runs and removes the folder. May be called again. */
  async close(): Promise<void> {
    this.#janitor.stdin.end();
    await this.#swept;
    await Promise.all([...this.#daemons].map((daemon) => daemon.stop('SIGKILL')));
    for (const release of this.#releases.splice(0)) release();
  }
}
