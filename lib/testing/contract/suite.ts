import { z } from 'zod';
import { functionOption, parseOptions } from '../../common/options.js';
import { hasCode, type Provider } from '../../provider/index.js';
import { OPTIONAL_CASES } from './optional.js';
import type { ContractOptions, OptionalHook } from './options.js';
import { REQUIRED_CASES } from './required.js';
import { type ContractCase, check, Trial } from './trial.js';

/** The little of mocha that is used, all of it optional so that other runners work too. */
type Declared = { timeout?(ms: number): unknown } | undefined;
type Running = { skip?: () => void } | undefined;

const optionsSchema = z.strictObject({
  hooks: z.array(z.string()).optional(),
  image: z.string().min(1).default('busybox'),
  runsCommands: z.boolean().default(true),
  sharedDir: z.string().min(1).optional(),
  timeoutSeconds: z.number().positive().default(60),
  it: functionOption().optional(),
});

/**
 * Declares the provider contract as test cases: call it inside a `describe`. A failure says which rule is broken and
 * what to change. `makeProvider` is called for each case, and again to stand for a restart, so every provider that it
 * gives must see the same backend. Each is closed after use, and its pods are deleted. No cluster is needed.
 */
export function behavesLikeAProvider(
  makeProvider: () => Provider | Promise<Provider>,
  options: ContractOptions = {},
): void {
  const { image, runsCommands, sharedDir, timeoutSeconds } = parseOptions(
    optionsSchema,
    options,
    'behavesLikeAProvider',
  );
  const { hooks } = options;
  const it = options.it ?? (globalThis as Pick<ContractOptions, 'it'>).it;
  check(it, 'behavesLikeAProvider found no global it(): run it under mocha, or pass the option "it"');
  const allHooks = Object.keys(OPTIONAL_CASES) as OptionalHook[];
  for (const hook of hooks ?? [])
    check(allHooks.includes(hook), `"${hook}" is not one of the hooks: ${allHooks.join(', ')}`);

  const declare = (rule: ContractCase, hook?: OptionalHook): void => {
    if (rule.needsCommands && !runsCommands) return;
    const declared = it(hook ? `${hook} ${rule.title}` : rule.title, async function (this: Running) {
      const trial = new Trial(await makeProvider(), makeProvider, { image, runsCommands, sharedDir, timeoutSeconds });
      const isHad = await runCase(trial, rule, hook).finally(() => trial.cleanUp());
      if (isHad) return;
      check(hooks === undefined, `the provider has no ${hook}: add it, or take it out of the option "hooks"`);
      const markPending = this?.skip?.bind(this);
      markPending?.();
    }) as Declared;
    // Each step has a deadline with a better message than mocha's.
    declared?.timeout?.(0);
  };
  for (const rule of REQUIRED_CASES) declare(rule);
  for (const hook of hooks ?? allHooks) {
    for (const rule of OPTIONAL_CASES[hook]) declare(rule, hook);
  }
}

/** Gives false if the provider turns out not to have the hook. */
async function runCase(trial: Trial, rule: ContractCase, hook: OptionalHook | undefined): Promise<boolean> {
  if (hook && !trial.provider[hook]) return false;
  try {
    await rule.run(trial);
    return true;
  } catch (error) {
    if (hook && hasCode(error, 'NotSupported')) return false;
    throw error;
  }
}
