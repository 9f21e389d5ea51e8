import { createHash } from 'node:crypto';
import { IDLE, mount, ready, sh } from '../support/index.js';

export const TOKEN_DIR = '/var/run/secrets/kubernetes.io/serviceaccount';
export const EVERY_BYTE = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));

export const fromConfigMap = (name, map, key, rest) => ({
  name,
  valueFrom: { configMapKeyRef: { name: map, key, ...rest } },
});
export const fromField = (name, fieldPath) => ({ name, valueFrom: { fieldRef: { fieldPath } } });
export const scratch = { name: 'scratch', emptyDir: {} };
export const withScratch = { volumeMounts: [mount('scratch', '/scratch')] };
export const sha = (bytes) => createHash('sha256').update(bytes).digest('hex');

export async function idlePod(t, container = sh(IDLE)) {
  await t.pod({ containers: [container] });
  await t.wait(ready);
}
