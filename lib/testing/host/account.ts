import { chmod, chown, mkdir, realpath, stat } from 'node:fs/promises';
import { dirname, join, relative } from 'node:path';
import { quote } from 'shlex';
import { cacheFolder } from '../tools/cache.js';
import { unwrapped } from '../tools/debian.js';
import { findTools } from '../tools/index.js';
import { packageFolders } from './package.js';
import { run } from './run.js';
import type { Workspace } from './workspace.js';

const SUBORDINATE_IDS = '3000000:65536';
const OTHERS_MAY_ENTER = 0o001;
/** Open to the group, whose members cannot replace root's files. */
const SHARED_MODE = 0o1770;

const ancestorsOf = (path: string): string[] => (path === '/' ? [] : [...ancestorsOf(dirname(path)), dirname(path)]);

/**
 * An ordinary account that root runs programs as. Node, this package and the tools may lie in folders that are closed
 * to it, such as /root. So its programs run in mount namespaces of their own, in which each such folder is covered by
 * an open one that holds only what they need. The host's own mounts and modes stay as they are.
 */
export class Account {
  /** By closed folder: the paths inside it to show, and whether each is a folder. */
  readonly #shown = new Map<string, Map<string, boolean>>();
  readonly #shared = new Set<string>();
  readonly #moreSteps: string[] = [];

  private constructor(
    readonly name: string,
    readonly uid: number,
    readonly gid: number,
    /** Stands in for its own, which may not exist. */
    readonly home: string,
  ) {}

  static async open(user: string, options: { workspace: Workspace; subordinateIds?: boolean }): Promise<Account> {
    if (process.getuid?.() !== 0) throw new Error('only root can use --as');
    const entry = await run('getent', ['passwd', '--', user]).catch(() => '');
    const [name, , uid, gid] = entry.split(':');
    if (!name) throw new Error(`--as: this machine has no account "${user}"`);
    const { workspace, subordinateIds } = options;
    const account = new Account(name, Number(uid), Number(gid), join(workspace.dir, 'home'));
    await account.share(workspace.dir);
    await Promise.all([account.home, cacheFolder()].map((folder) => mkdir(folder, { recursive: true })));
    await account.own(account.home);
    await account.show(process.execPath, cacheFolder(), ...packageFolders());
    if (subordinateIds) await account.#addSubordinateIds(workspace);
    return account;
  }

  /** Lets the account reach these paths, whatever the modes of the folders above them. */
  async show(...paths: string[]): Promise<void> {
    for (const path of await Promise.all(paths.map((each) => realpath(each)))) {
      const closed = await this.#outermostClosed(path);
      if (closed === undefined) continue;
      const inside = this.#shown.get(closed) ?? new Map<string, boolean>();
      inside.set(path, (await stat(path)).isDirectory());
      this.#shown.set(closed, inside);
    }
  }

  /** Gives it a file, or a folder with its content. */
  async own(path: string): Promise<void> {
    await run('chown', ['--recursive', '--no-dereference', `${this.uid}:${this.gid}`, path]);
    await this.show(path);
  }

  /** Lets it make files in a folder that stays root's. */
  async share(folder: string): Promise<void> {
    await chown(folder, 0, this.gid);
    await chmod(folder, SHARED_MODE);
    this.#shared.add(folder);
    await this.show(folder);
  }

  canWrite(path: string): Promise<boolean> {
    const [program = '', ...args] = this.command(['test', '-w', path]);
    return run(program, args).then(
      () => true,
      () => false,
    );
  }

  /** The command that runs a program as root, among the mounts that the account needs. */
  inView(argv: string[]): string[] {
    const covers = [...this.#shown].flatMap(([closed, inside]) => coverSteps(closed, inside));
    const script = ['start=$PWD', ...covers, ...this.#moreSteps, 'cd "$start" 2>/dev/null || cd /', 'exec "$@"'];
    return ['unshare', '--mount', '--', 'sh', '-ec', script.join('\n'), 'sh', ...argv];
  }

  /** The command that runs a program as the account. It keeps its process id. */
  command(argv: string[]): string[] {
    const asAccount = ['setpriv', `--reuid=${this.uid}`, `--regid=${this.gid}`, '--init-groups', '--'];
    const env = ['env', `HOME=${this.home}`, `USER=${this.name}`, `LOGNAME=${this.name}`];
    return this.inView([...asAccount, ...env, ...argv]);
  }

  async #outermostClosed(path: string): Promise<string | undefined> {
    for (const folder of ancestorsOf(path)) {
      const { mode, uid } = await stat(folder);
      if (!(mode & OTHERS_MAY_ENTER) && uid !== this.uid && !this.#shared.has(folder)) return folder;
    }
    return undefined;
  }

  /** The ranges, and the set-uid programs that apply them, exist only in the account's mount namespaces. */
  async #addSubordinateIds(workspace: Workspace): Promise<void> {
    const programs = Object.values(await findTools(['newuidmap', 'newgidmap'])).map((path) => quote(unwrapped(path)));
    const ranges = await workspace.write('subordinate-ids', `${this.name}:${SUBORDINATE_IDS}\n`);
    await chmod(ranges, 0o644);
    const bin = quote(join(workspace.dir, 'set-uid'));
    this.#moreSteps.push(
      `mount --bind ${quote(ranges)} /etc/subuid`,
      `mount --bind ${quote(ranges)} /etc/subgid`,
      `mkdir -p ${bin}`,
      `mount -t tmpfs -o mode=755 tmpfs ${bin}`,
      `install -m 4755 ${programs.join(' ')} ${bin}`,
      `PATH=${bin}:$PATH`,
    );
  }
}

/** The shell's working directory stays in the covered folder, so relative paths still lead to what it holds. */
function coverSteps(closed: string, inside: Map<string, boolean>): string[] {
  const outermost = [...inside].filter(([path]) => !ancestorsOf(path).some((folder) => inside.has(folder)));
  const binds = outermost.flatMap(([path, isFolder]) => [
    `mkdir -p -m 755 ${ancestorsOf(path).map(quote).join(' ')}`,
    `${isFolder ? 'mkdir' : 'touch'} ${quote(path)}`,
    `mount --no-canonicalize --rbind ${quote(`./${relative(closed, path)}`)} ${quote(path)}`,
  ]);
  return [`cd ${quote(closed)}`, `mount -t tmpfs -o mode=755 tmpfs ${quote(closed)}`, ...binds];
}
