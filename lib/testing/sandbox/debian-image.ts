import { chmod, mkdir, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { run } from '../host/run.js';
import { cached } from '../tools/cache.js';
import { unpack } from '../tools/debian.js';

/** Raise it when the image changes. */
const CACHE_ENTRY = 'debian-image-1';

export const DEBIAN_IMAGE = 'localhost/debian:12';

const BASE = ['base-files', 'bash', 'coreutils', 'dash', 'findutils', 'grep', 'hostname', 'libc-bin', 'login', 'sed'];
const TOOLS = ['gzip', 'netbase', 'perl-base', 'procps', 'tar', 'util-linux'];
const PROGRAMS = ['gosu', 'nginx-light', 'postgresql', 'python3', 'python3-mpi4py', 'redis-server'];

const ACCOUNTS = [
  { name: 'root', id: 0, home: '/root' },
  { name: 'www-data', id: 33, home: '/var/www' },
  { name: 'redis', id: 998, home: '/var/lib/redis' },
  { name: 'postgres', id: 999, home: '/var/lib/postgresql' },
  { name: 'app', id: 1000, home: '/home/app' },
  { name: 'nobody', id: 65534, home: '/nonexistent' },
];
const CONFIG = { cmd: ['bash'], env: { PATH: '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' } };

/** What the packages' own scripts would have made, as far as tests need it. */
async function configure(root: string): Promise<void> {
  const files = {
    passwd: ACCOUNTS.map(({ name, id, home }) => `${name}:x:${id}:${id}::${home}:/bin/sh`),
    group: [...ACCOUNTS.map(({ name, id }) => `${name}:x:${id}:`), 'nogroup:x:65534:'],
    'nsswitch.conf': ['passwd: files', 'group: files', 'hosts: files dns'],
    hosts: [],
    'resolv.conf': [],
  };
  for (const [name, lines] of Object.entries(files)) {
    await writeFile(join(root, 'etc', name), lines.map((line) => `${line}\n`).join(''));
  }
  const homes = ACCOUNTS.filter(({ name }) => name !== 'nobody').map(({ home }) => home);
  for (const folder of [...homes, '/run/postgresql']) await mkdir(join(root, folder), { recursive: true });
  await writeFile(join(root, 'home/app/notes'), 'from the image\n');
  for (const folder of ['tmp', 'var/tmp', 'run/postgresql']) await chmod(join(root, folder), 0o1777);
  // Open MPI would complain at each start that the library for this fabric is missing.
  await run('find', [join(root, 'usr/lib'), '-name', 'mca_mtl_psm.so', '-delete']);
  await symlink('/run', join(root, 'var/run')).catch(() => undefined);
}

interface DebianImageOptions {
  /** Apptainer can lay a writable layer only over a folder of the account's own, so another account gets a copy. */
  owner?: { uid: number; gid: number };
  signal?: AbortSignal;
}

/** A directory image with real servers, built once from Debian's packages, as an entry of `images.aliases`. */
export async function debianImage({ owner, signal }: DebianImageOptions = {}): Promise<{ path: string }> {
  const build = async (dir: string): Promise<void> => {
    await unpack('apt-get', [...BASE, ...TOOLS, ...PROGRAMS], join(dir, 'root'), { whole: true, signal });
    await configure(join(dir, 'root'));
  };
  const built = await cached(CACHE_ENTRY, 'building the Debian image', build, signal);
  if (!owner) return { path: join(built, 'root'), ...CONFIG };
  const copy = async (dir: string): Promise<void> => {
    await mkdir(dir);
    await run('cp', ['--archive', join(built, 'root'), dir]);
    await run('chown', ['--recursive', '--no-dereference', `${owner.uid}:${owner.gid}`, join(dir, 'root')]);
  };
  const copied = await cached(`${CACHE_ENTRY}-of-${owner.uid}`, 'copying the Debian image', copy, signal);
  return { path: join(copied, 'root'), ...CONFIG };
}
