/** Where a stand-in's volume is mounted, and the files in it. */
export const STAND_IN_FOLDER = '/var/run/podferry';
export const TOKEN_FILE = 'token';
export const ENDPOINT_FILE = 'node';
