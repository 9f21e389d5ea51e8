// Each read of a pipe leaves a dead buffer, and V8 lets 32 to 64 MiB of those pile up before it collects them. That
// would be a large part of the memory that the job reserves for the runner.
const COLLECT_AFTER_BYTES = 8 * 1024 * 1024;

let uncollectedBytes = 0;
let collector: Promise<() => void> | undefined;

async function loadCollector(): Promise<() => void> {
  const [v8, vm] = await Promise.all([import('node:v8'), import('node:vm')]);
  v8.setFlagsFromString('--expose-gc');
  return vm.runInNewContext('gc') as () => void;
}

/** Counts data that passes through the runner, and collects garbage each time there has been enough of it. */
export function countGarbage({ length }: Buffer): void {
  uncollectedBytes += length;
  if (uncollectedBytes < COLLECT_AFTER_BYTES) return;
  uncollectedBytes = 0;
  collector ??= loadCollector();
  collector.then((collect) => collect()).catch(() => undefined);
}
