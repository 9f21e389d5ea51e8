import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { mountsOf } from '../kernel/mount-table.js';
import type { SyscallProcess } from '../kernel/syscall-process.js';
import { parseEnv } from '../process/command-line.js';
import type { HelperShell } from '../process/helper-shell.js';
import { outcomeOf } from '../process/output.js';
import { findDescendant } from '../process/process-tree.js';
import { type ContainerEntry, enter, findProgram } from './enter.js';

/** Where `--nv` and `--rocm` put the host's GPU libraries. */
const GPU_LIBRARIES = '/.singularity.d/libs';
const SCRIPTS = '/.singularity.d/env';
/** Image authors write for Apptainer's own shell, which is most like bash. */
const SHELLS = ['/bin/bash', '/bin/sh'];
/** The second shell only holds the env for the runner to read, since the image may have no `env`. */
const RUN_SCRIPTS = `
  for __script in ${SCRIPTS}/*.sh; do [ -f "$__script" ] && . "$__script"; done </dev/null >/dev/null
  exec "$0" -c 'echo; read -r _'`;
const SHELLS_OWN = /^(APPTAINER|SINGULARITY|(PS1|PROMPT_COMMAND|HOME|PWD|OLDPWD|TERM|SHLVL|_)$)/;

async function runScripts(helperShell: HelperShell, entry: ContainerEntry, shell: string): Promise<string[]> {
  const running = await enter(helperShell, entry, [shell, '-c', RUN_SCRIPTS, shell], { stdin: true, tty: false });
  running.stderr.resume();
  await once(running.stdout, 'readable');
  const pid = running.stdout.readableLength > 0 ? findDescendant(running.pid, () => true) : undefined;
  const entries = pid === undefined ? undefined : readFileSync(`/proc/${pid}/environ`, 'utf8').split('\0');
  running.stdin?.end();
  const { code } = await outcomeOf(running);
  if (!entries) throw new Error(`the image's scripts in ${SCRIPTS} ended their shell, with exit code ${code}`);
  return entries;
}

/** An image without a shell has only what Apptainer wrote down of its OCI configuration, in lines of two forms. */
async function convertedEnv(init: SyscallProcess): Promise<string[]> {
  const script = await init.readFile(`${SCRIPTS}/10-docker2singularity.sh`).catch(() => '');
  const lines = [...script.matchAll(/^export (\w+)="(?:\$\{\1:-"(.*)"\}|(.*))"$/gm)];
  return lines.map(([, name, asDefault, plain = '']) => `${name}=${(asDefault ?? plain).replace(/\\(.)/g, '$1')}`);
}

/** What a native image's own scripts set. They run in the finished container, with no more rights than its command. */
export async function scriptedEnv(
  helperShell: HelperShell,
  init: SyscallProcess,
  entry: ContainerEntry,
): Promise<Record<string, string>> {
  const found = await Promise.all(SHELLS.map((shell) => findProgram(init, shell, entry).catch(() => undefined)));
  const shell = found.find(Boolean);
  const env = parseEnv(shell === undefined ? await convertedEnv(init) : await runScripts(helperShell, entry, shell));
  return Object.fromEntries(Object.entries(env).filter(([name]) => !SHELLS_OWN.test(name)));
}

/** Adds the GPU libraries to the end of the library path, if the container has any. */
export function withGpuLibraries(init: SyscallProcess, env: Record<string, string>): Record<string, string> {
  if (!mountsOf(init).some(({ point }) => point.startsWith(`${GPU_LIBRARIES}/`))) return env;
  const folders = new Set([...(env.LD_LIBRARY_PATH?.split(':') ?? []), GPU_LIBRARIES]);
  return { ...env, LD_LIBRARY_PATH: [...folders].filter(Boolean).join(':') };
}
