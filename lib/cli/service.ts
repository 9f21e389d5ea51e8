import { messageOf } from '../common/logger.js';
import { withDeadline } from '../common/time.js';
import type { Logger } from '../provider/index.js';
import { exitCodeOf } from './exit.js';

/** Below the 30 s that Kubernetes gives a pod by default. */
const STOP_TIMEOUT_MS = 20_000;

type Step = () => Promise<void>;

/**
 * Starts a service, and names each step of its stop as soon as it applies. If it can end by itself, it resolves then,
 * with the cause.
 */
type Start = (onStop: (step: Step) => void) => Promise<string | undefined>;

/**
 * Runs a service until SIGTERM or SIGINT, then stops it, last part first. Whatever goes wrong is logged and sets the
 * exit code.
 */
export async function runUntilSignal(start: Start, logger: Logger): Promise<void> {
  const fail = (message: string, error: unknown, fields?: object): void => {
    logger.error(message, { error: messageOf(error), ...fields });
    process.exitCode = exitCodeOf(error);
  };
  const steps: Step[] = [];
  let stopping = false;
  const cause = await new Promise<string | undefined>((resolve) => {
    // Under npm or npx a signal to the process group arrives twice, so a repeat must not cut the stop short.
    process.on('SIGTERM', resolve).on('SIGINT', resolve);
    // Node's own report would print the whole error, and with it any request and token that it carries.
    process.on('uncaughtException', (error: unknown) => {
      fail('unexpected error', error, { stack: error instanceof Error ? error.stack : undefined });
      resolve(undefined);
    });
    start((step) => steps.unshift(step)).then(
      (ending) => ending && resolve(ending),
      (error: unknown) => {
        if (!stopping) fail('cannot start', error);
        resolve(undefined);
      },
    );
  });
  stopping = true;
  if (cause) logger.info('stopping; pods keep running', { cause });
  await withDeadline(STOP_TIMEOUT_MS, undefined, async () => {
    for (const step of [...steps]) await step();
  }).catch((error: unknown) => fail('cannot stop cleanly', error));
}
