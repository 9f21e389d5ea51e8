import { copyFileSync, existsSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { HelperShell } from '../process/helper-shell.js';
import type { Command } from '../process/spawn.js';
import type { TerminalTools } from '../process/terminal.js';

/*
 * An image may hold no shell and no tool at all, and a pod's env (LD_PRELOAD, PATH) must not act on a process outside its container.
 * So a few of the host's own programs are copied, with their libraries, to a folder that the container sees read-only,
 * and the last step into a container is the host's `env`, already inside it.
 */

/** Where the container sees the folder. */
export const TOOLKIT = '/.podferry';

/** The command that runs a copied program inside the container. */
export const tool = (name: string): string[] => [`${TOOLKIT}/ld.so`, '--library-path', TOOLKIT, `${TOOLKIT}/${name}`];

/** Copies programs, their libraries and the loader into `folder`, unless they are there. */
export async function installTools(helperShell: HelperShell, folder: string, programs: string[]): Promise<void> {
  const isMissing = (name: string): boolean => !existsSync(join(folder, name));
  if (!programs.some(isMissing)) return;
  for (const [, name = 'ld.so', path = ''] of (await helperShell.libraries(programs)).matchAll(
    /^\s*(?:(\S+) => )?(\/.*) \(/gm,
  )) {
    const copy = name.startsWith('/') ? 'ld.so' : basename(name);
    if (isMissing(copy)) copyFileSync(path, join(folder, copy));
  }
  const missing = [...programs, 'ld.so'].find(isMissing);
  if (missing !== undefined)
    throw new Error(`the compute node lacks ${missing}: it needs glibc, coreutils and util-linux on the job's PATH`);
}

/** Adds what makes a terminal inside the container, so that it is one of the container's own. */
export async function installTerminalTools(helperShell: HelperShell, folder: string): Promise<TerminalTools> {
  await installTools(helperShell, folder, ['script', 'stty', 'sh']);
  // `script` runs `$SHELL -c TEXT`, and a copied shell needs its loader in front.
  if (!existsSync(join(folder, 'shell')))
    writeFileSync(join(folder, 'shell'), `#!${TOOLKIT}/ld.so ${TOOLKIT}/sh\neval "$2"\n`, { mode: 0o755 });
  return { script: tool('script'), stty: tool('stty'), shell: `${TOOLKIT}/shell` };
}

/** Runs `argv` with exactly `env`, whatever its names. Until then each entry is the value of a harmless variable, and on no command line. */
export function withExactEnv(argv: string[], env: Record<string, string>, cwd: string): Command {
  const carriers = Object.fromEntries(
    Object.entries(env).map(([name, value], i) => [`PODFERRY_E${i}`, `${name}=${value}`]),
  );
  const assignments = Object.keys(carriers)
    .map((name) => `\${${name}}`)
    .join(' ');
  // `env` would take a program with "=" in its name for one more variable; `unshare` without options only runs it.
  const program = argv[0]?.includes('=') ? [...tool('unshare'), '--', ...argv] : argv;
  return {
    argv: [...tool('env'), '-i', '-C', cwd, '-S', `-- ${assignments}`, ...program],
    env: { ...carriers, LD_LIBRARY_PATH: TOOLKIT },
  };
}
