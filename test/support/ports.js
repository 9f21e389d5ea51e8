import { claimPort } from '#lib/testing/host/claims.js';

/** A port on loopback that is kept from other tests until this process ends. */
export const freePort = async () => (await claimPort()).port;
