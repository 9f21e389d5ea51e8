import { createHmac } from 'node:crypto';

/** The key with which the pod at `address`, and no other, calls the runner whose own key this is. */
export function callerKey(runnerKey: string, address: string): string {
  return createHmac('sha256', runnerKey).update(address).digest('hex');
}
