import { existsSync } from 'node:fs';
import { mkdir, readdir, rm, symlink, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { quote } from 'shlex';
import { run } from '../host/run.js';
import type { ToolSource } from './source.js';

const PROGRAM_FOLDERS = ['usr/bin', 'usr/sbin', 'bin', 'sbin'];

interface UnpackOptions {
  /** With all dependencies, and not only those that this system lacks. */
  whole?: boolean;
  signal?: AbortSignal;
}

/** Downloads the packages and their dependencies. apt keeps its lists here, so it needs no privilege. */
async function download(
  aptGet: string,
  packages: string[],
  dir: string,
  { whole, signal }: UnpackOptions,
): Promise<string[]> {
  const archives = join(dir, 'archives');
  await Promise.all(
    [archives, join(dir, 'lists')].map((folder) => mkdir(join(folder, 'partial'), { recursive: true })),
  );
  const settings = [
    `Dir::State::Lists=${join(dir, 'lists')}`,
    `Dir::Cache=${dir}`,
    'Debug::NoLocking=1',
    'Acquire::Languages=none',
    'Acquire::Retries=3',
    ...(whole ? ['Dir::State::status=/dev/null'] : []),
  ];
  const apt = (...args: string[]): Promise<string> =>
    run(aptGet, [...settings.flatMap((setting) => ['-o', setting]), '-qq', ...args], { signal });
  // One broken repository fails the update although the others were read.
  const updateFailure = await apt('update').then(
    () => undefined,
    (error: Error) => error,
  );
  await apt('install', '--download-only', '--reinstall', '--no-install-recommends', '--yes', ...packages).catch(
    (error: Error) => {
      throw updateFailure ?? error;
    },
  );
  return (await readdir(archives)).filter((file) => file.endsWith('.deb')).map((file) => join(archives, file));
}

/** Unpacks the packages into `root`. None of their scripts runs. */
export async function unpack(aptGet: string, packages: string[], root: string, options: UnpackOptions): Promise<void> {
  const downloads = `${root}.apt`;
  for (const archive of await download(aptGet, packages, downloads, options))
    await run('dpkg-deb', ['--extract', archive, root]);
  await rm(downloads, { recursive: true });
}

/** Puts in `bin` a script for each program, which shows it the libraries that were unpacked with it. */
async function writeWrappers(root: string, bin: string): Promise<void> {
  const libraries = (await readdir(root, { recursive: true })).filter((file) =>
    /(^|\/)lib[^/]*\.so(\.[\d.]+)?$/.test(file),
  );
  const libraryPath = [...new Set(libraries.map((file) => join(root, file, '..')))].join(':');
  await mkdir(bin);
  for (const folder of PROGRAM_FOLDERS.map((name) => join(root, name)).filter((path) => existsSync(path))) {
    for (const file of await readdir(folder)) {
      // Slurm's daemons get their plain names from update-alternatives, which only an installation runs. Under any
      // other they ignore GRES.
      const name = file.replace(/-wlm$/, '');
      if (name !== file) await symlink(file, join(folder, name));
      await writeFile(
        join(bin, name),
        `#!/bin/sh\nLD_LIBRARY_PATH=${quote(libraryPath)} exec ${quote(join(folder, name))} "$@"\n`,
        {
          mode: 0o755,
        },
      );
    }
  }
}

/** For a program that `fromDebian` installed, the folder that stands for `/`. */
export function unpackedRoot(program: string): string | undefined {
  const root = join(program, '../../unpacked');
  return existsSync(root) ? root : undefined;
}

/** The real file behind a program, which may be one of the scripts that `fromDebian` writes. */
export function unwrapped(program: string): string {
  const root = unpackedRoot(program);
  const files = root === undefined ? [] : PROGRAM_FOLDERS.map((folder) => join(root, folder, basename(program)));
  return files.find((file) => existsSync(file)) ?? program;
}

/** Makes unpacked files work where they are. */
type Adjustment = (root: string) => Promise<void>;

/**
 * Debian's packages, unpacked and not installed: no service starts, the system is not changed, and any user can do it.
 */
export function fromDebian(name: string, packages: string[], adjust?: Adjustment): ToolSource {
  return {
    entry: `${name}-debian`,
    title: `${packages.join(', ')} from Debian's packages`,
    needs: ['apt-get'],
    async install(dir, aptGet, signal) {
      const root = join(dir, 'unpacked');
      await unpack(aptGet, packages, root, { signal });
      await adjust?.(root);
      await writeWrappers(root, join(dir, 'bin'));
    },
  };
}
