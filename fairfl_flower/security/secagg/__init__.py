"""Secure aggregation: the server learns a sum of vectors, and no single one.

SecAgg+ (Bell et al. 2020), which for a small group is SecAgg (Bonawitz et al. 2017). For each sum:

1. Each site advertises two new public keys: one for a channel to each neighbour, and one for masks.
2. It splits two seeds among its neighbours: that of its mask key, and that of a mask of its own.
3. It sends its vector plus its own mask, plus or minus a mask that it shares with each neighbour.
4. For each neighbour it gives up one share: of the own mask if that vector came, or else of the mask key.

X25519, HKDF and AES are `cryptography`'s. Shamir's scheme is PyCryptodome's, as in Flower. Flower's mask
generator is not used: it folds its seed into 32 bits for a Mersenne Twister.
"""
