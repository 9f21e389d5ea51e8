import { after, before, describe } from 'mocha';
import { behavesLikeAProvider } from 'podferry/testing';
import createProvider from '../dist/index.js';
import { startJobService } from './job-service.js';

describe('the provider', () => {
  // Point this at a test account of your real service as soon as you can.
  let service;
  before(async () => {
    service = await startJobService();
  });
  after(() => service.stop());

  behavesLikeAProvider(() => createProvider({ url: service.url, token: service.token }));
});
