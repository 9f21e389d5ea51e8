import { behavesLikeAProvider, MemoryProvider } from 'podferry/testing';
import { together } from '../support/index.js';

describe('the memory provider keeps the contract', () => {
  const provider = new MemoryProvider();
  behavesLikeAProvider(() => provider, { it: together(20), runsCommands: false, hooks: ['features', 'stopPod', 'updatePod', 'watchPods', 'nodeStatus', 'logs'] });
});
