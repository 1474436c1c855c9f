package user

const kindUser, kindDropUser = 21, 22
