import type { SyscallProcess } from '../kernel/syscall-process.js';
import { type ProgramSearch, findProgram } from './enter.js';

/*
 * The entrypoints of the official PostgreSQL, Redis, MySQL and MongoDB images ask whether they are root, and if so run
 * themselves again as another user. With only one user they would stay root, and start over without end. They are
 * written to be started as that other user too, so that is what they get.
 */

/** A script may stand behind a small init and its options, as in `tini -g -- entrypoint.sh`. */
const LEADING_WORDS = 4;
const SCRIPT_BYTES = 64 * 1024;

const ASKS_FOR_ROOT = /\bid -u\b|\$\{?E?UID\b/;
const RUNS_ITSELF = /^[^#\n]*\bexec\s.*\s"?\$\{?(?:0|BASH_SOURCE(?:\[0\])?)\}?"?(?:\s|$).*/m;
const SWITCHES_TO = /\b(?:gosu|su-exec)\s+["']?(\w[\w.:-]*)/;
/** The option may be in a variable that the line only names. */
const SETPRIV_USER = /--reuid[= ]["']?(\w[\w.-]*)/;

/** The user, as `user[:group]`, that a script runs itself again as when it finds that it is root. */
export function userToStepDownTo(script: string): string | undefined {
  if (!script.startsWith('#!') || !ASKS_FOR_ROOT.test(script)) return undefined;
  const line = RUNS_ITSELF.exec(script.replaceAll('\\\n', ' '))?.[0];
  if (line === undefined) return undefined;
  return SWITCHES_TO.exec(line)?.[1] ?? (/setpriv/i.test(line) ? SETPRIV_USER.exec(script)?.[1] : undefined);
}

/** Looks for such a script at the start of a container's command. */
export async function findStepDown(
  init: SyscallProcess,
  argv: string[],
  search: ProgramSearch,
): Promise<{ script: string; user: string } | undefined> {
  for (const word of argv.slice(0, LEADING_WORDS).filter((text) => /^[^-\s]\S*$/.test(text))) {
    const script = await findProgram(init, word, search).catch(() => undefined);
    const user = script && userToStepDownTo(await init.readFile(script, SCRIPT_BYTES).catch(() => ''));
    if (script && user) return { script, user };
  }
  return undefined;
}
