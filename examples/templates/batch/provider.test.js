import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, describe } from 'mocha';
import { behavesLikeAProvider } from 'podferry/testing';
import createProvider from '../dist/index.js';

const logger = { ...console, debug() {}, info() {} };

describe('the provider', () => {
  // Every provider that the suite makes must see the same backend, since a second one stands for a restart.
  const directory = mkdtempSync(join(tmpdir(), 'pods-'));
  after(() => rmSync(directory, { recursive: true, force: true }));

  behavesLikeAProvider(() => createProvider({ directory }, logger));
});
