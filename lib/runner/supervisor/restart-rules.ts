import type { Container, ResolvedPod } from '../../provider/index.js';

export type RestartPolicy = ResolvedPod['restartPolicy'];
type RestartRule = NonNullable<Container['restartPolicyRules']>[number];

function matches({ exitCodes }: RestartRule, exitCode: number): boolean {
  const isListed = exitCodes?.values?.includes(exitCode) ?? false;
  return exitCodes !== undefined && isListed === (exitCodes.operator === 'In');
}

/** A container's own rules come first, then its own policy, and then the one that it has from the pod. */
export function shouldRestart(spec: Container, inherited: RestartPolicy, exitCode: number): boolean {
  const rule = spec.restartPolicyRules?.find((candidate) => matches(candidate, exitCode));
  if (rule?.action === 'Restart') return true;
  const policy = spec.restartPolicy ?? inherited;
  return policy === 'Always' || (policy === 'OnFailure' && exitCode !== 0);
}
