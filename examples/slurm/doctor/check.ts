import type { Finding } from 'podferry';

const COMMAND_MS = 30_000;

/** What mends a failure, which may depend on its message. */
type Fix = string | ((message: string) => string);

/** The finding passes, with what `look` gives, unless that throws. */
export async function check(name: string, fix: Fix, look: (signal: AbortSignal) => Promise<string>): Promise<Finding> {
  try {
    return { check: name, ok: true, detail: (await look(AbortSignal.timeout(COMMAND_MS))).trim() };
  } catch (error) {
    const detail = (error as Error).message;
    return { check: name, ok: false, detail, fix: typeof fix === 'string' ? fix : fix(detail) };
  }
}
